// The official clients, driven by lines of JSON: [method, ...arguments] in, {value} or {error} out.
import { createInterface } from "node:readline";
import { HttpAgent, buildResumeArray } from "@ag-ui/client";
import { MessageSchema } from "@ag-ui/core/schemas";
import { Chat } from "@ai-sdk/react";
import {
  DefaultChatTransport,
  lastAssistantMessageIsCompleteWithApprovalResponses as approvalsGiven,
  lastAssistantMessageIsCompleteWithToolCalls as questionsAnswered,
  validateUIMessages,
} from "ai";

const warnings = [];
console.warn = (...words) => warnings.push(words.join(" "));
console.error = () => {};

class Client {
  running = Promise.resolve();

  constructor(api, id, token) {
    Object.assign(this, { api, id, headers: { Authorization: `Bearer ${token}` } });
  }
  // Both clients fetch through this, so that a test can cut the link under them.
  fetch = async (url, init) => {
    const response = await fetch(url, init);
    if (response.status !== 200) return response;
    const link = new TransformStream({
      start: (controller) => (this.cut = () => controller.error(new TypeError("network error"))),
    });
    return new Response(response.body.pipeThrough(link), response);
  };
  async request(what, method) {
    const url = `${this.api}/${encodeURIComponent(this.id)}/${what}`;
    return (await fetch(url, { method, headers: this.headers })).json();
  }
  stop() {
    return this.request("cancel", "POST");
  }
  drop() {
    this.cut();
  }
  async until(condition) {
    while (!condition()) await new Promise((resolve) => setTimeout(resolve, 5));
  }
  sees_a_call() {
    return this.until(() => /toolCall/.test(JSON.stringify((this.chat ?? this.agent).messages)));
  }
  sees(text) {
    return this.until(() => this.text().includes(text));
  }
}

class AiSdk extends Client {
  async open() {
    const { messages } = await this.stored();
    const transport = new DefaultChatTransport({ api: this.api, headers: this.headers, fetch: this.fetch });
    this.chat = new Chat({
      id: this.id,
      messages,
      transport,
      sendAutomaticallyWhen: (chat) => approvalsGiven(chat) || questionsAnswered(chat),
    });
  }
  async stored() {
    const page = await this.request("messages");
    if (page.messages.length) await validateUIMessages(page);
    return page;
  }
  text() {
    const replies = this.chat.messages.filter((message) => message.role === "assistant");
    return replies.flatMap((reply) => reply.parts.map((part) => (part.type === "text" ? part.text : ""))).join("");
  }
  asks() {
    const open = (part) => part.state === "approval-requested" || (part.type === "tool-question" && part.state === "input-available");
    return this.chat.lastMessage?.parts.filter(open) ?? [];
  }
  send(text, url) {
    const files = url && [{ type: "file", mediaType: "text/plain", filename: "a.txt", url }];
    this.running = this.chat.sendMessage({ text, files: files ?? [] });
  }
  async answer(...values) {
    for (const [at, part] of this.asks().entries()) {
      const value = values[at];
      if (part.approval) await this.chat.addToolApprovalResponse({ id: part.approval.id, approved: value });
      else await this.chat.addToolOutput({ tool: "question", toolCallId: part.toolCallId, output: value });
    }
    // The client sends by itself.
    await this.until(() => this.chat.status !== "ready");
    this.running = this.until(() => ["ready", "error"].includes(this.chat.status));
  }
  rejoin() {
    this.running = this.chat.resumeStream();
  }
  async reconnect() {
    this.chat.messages = (await this.stored()).messages;
    this.rejoin();
  }
  regenerate() {
    this.running = this.chat.regenerate();
  }
  edit(at, text) {
    const users = this.chat.messages.filter((message) => message.role === "user");
    this.running = this.chat.sendMessage({ text, messageId: users[at].id });
  }
  async rest() {
    await this.running;
    const { messages, error } = this.chat;
    return { messages, error: error?.message ?? null, text: this.text(), asks: this.asks().length };
  }
}

class AgUi extends Client {
  async open() {
    const { messages, interrupts } = await this.stored();
    const { api: url, id: threadId, headers, fetch } = this;
    this.agent = new HttpAgent({ url, threadId, headers, fetch, initialMessages: messages });
    this.agent.pendingInterrupts = interrupts;
  }
  async stored() {
    const page = await this.request("messages");
    page.messages.forEach((message) => MessageSchema.parse(message));
    return page;
  }
  text() {
    return this.agent.messages.map((message) => (message.role === "assistant" && message.content) || "").join("");
  }
  run(parameters) {
    this.error = null;
    const onRunErrorEvent = ({ event }) => void (this.error = event.message);
    this.running = this.agent.runAgent(parameters, { onRunErrorEvent }).catch((error) => (this.error = error.message));
  }
  send(text, url) {
    const source = url && { type: "data", value: url.split(",")[1], mimeType: "text/plain" };
    const content = url ? [{ type: "text", text }, { type: "document", source, metadata: { filename: "a.txt" } }] : text;
    this.agent.addMessage({ id: crypto.randomUUID(), role: "user", content });
    this.rejoin();
  }
  answer(...values) {
    const open = this.agent.pendingInterrupts;
    const payload = (value) => (typeof value === "boolean" ? { approved: value } : value);
    const responses = open.map(({ id }, at) => [id, { status: "resolved", payload: payload(values[at]) }]);
    this.run({ resume: buildResumeArray(open, Object.fromEntries(responses)) });
  }
  rejoin() {
    this.run({ resume: this.agent.pendingInterrupts.map(({ id }) => ({ interruptId: id, status: "cancelled" })) });
  }
  reconnect() {
    this.agent.setMessages([]);
    this.agent.pendingInterrupts = [];
    this.run();
  }
  regenerate() {
    this.edit(-1);
  }
  edit(at, text) {
    const { messages } = this.agent;
    const message = messages.filter(({ role }) => role === "user").at(at);
    const content = text ?? message.content;
    this.agent.setMessages([...messages.slice(0, messages.indexOf(message)), { ...message, content }]);
    this.run();
  }
  async rest() {
    await this.running;
    const { messages, pendingInterrupts } = this.agent;
    return { messages, error: this.error ?? null, text: this.text(), asks: pendingInterrupts.length };
  }
}

let client;
for await (const line of createInterface({ input: process.stdin })) {
  const [method, ...words] = JSON.parse(line);
  if (method === "open") client = new { "ai-sdk": AiSdk, "ag-ui": AgUi }[words.shift()](...words);
  let timer;
  const late = new Promise((_, reject) => (timer = setTimeout(reject, 60_000, `${method} took a minute`)));
  const reply = await Promise.race([(async () => client[method](...words))(), late]).then(
    (value) => ({ value: value ?? null }),
    (error) => ({ error: String(error.stack ?? error) }),
  );
  clearTimeout(timer);
  console.log(JSON.stringify({ ...reply, warnings: warnings.splice(0) }));
}
process.exit();
