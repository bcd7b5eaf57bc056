import { useChat } from "@ai-sdk/react";
import { DefaultChatTransport, generateId, getToolName, isToolUIPart } from "ai";
import { useEffect } from "react";
import { createRoot } from "react-dom/client";

const api = "/agent/ai-sdk";
const id = new URLSearchParams(location.search).get("chat") ?? generateId();
const url = `${api}/${encodeURIComponent(id)}`;
history.replaceState(null, "", `?chat=${encodeURIComponent(id)}`);

function allAnswered({ messages }) {
  const parts = messages.at(-1).parts.filter(isToolUIPart);
  const questions = parts.filter((part) => part.type === "tool-question" && !part.providerExecuted);
  const any = (some, state) => some.some((part) => part.state === state);
  const open = any(parts, "approval-requested") || any(questions, "input-available");
  const given = any(parts, "approval-responded") || questions.length > 0;
  return messages.at(-1).metadata?.status === "waiting" && given && !open;
}

function Chat() {
  const chat = useChat({
    id,
    transport: new DefaultChatTransport({ api }),
    sendAutomaticallyWhen: allAnswered,
    // A model that retried has taken back words that the page still shows.
    onFinish: ({ message }) => message.metadata?.stale && load(),
  });
  const streaming = chat.status === "submitted" || chat.status === "streaming";
  const waiting = chat.messages.at(-1)?.metadata?.status === "waiting";

  // Show what the store holds, then follow the turn if one is under way.
  async function load() {
    const response = await fetch(`${url}/messages`).catch(() => null);
    if (response?.ok) chat.setMessages((await response.json()).messages);
    await chat.resumeStream();
  }
  useEffect(() => void load(), []);

  // `chat.stop()` would only close the stream, and leave the turn running.
  async function stop() {
    await fetch(`${url}/cancel`, { method: "POST" });
    if (!streaming) await load();
  }

  return (
    <>
      <header>
        <h1>Support</h1>
        <a href="/">New chat</a>
      </header>
      {chat.messages.map((message) => (
        <article key={message.id} className={message.role}>
          {message.parts.map((part, at) => (
            <Part key={at} part={part} chat={chat} />
          ))}
          {message.metadata?.status === "cancelled" && <small>Stopped</small>}
        </article>
      ))}
      {chat.error && (
        <p role="alert">
          {chat.error.message} <button onClick={load}>Reconnect</button>
        </p>
      )}
      <form action={(form) => void chat.sendMessage({ text: form.get("text") })}>
        <input name="text" aria-label="Message" placeholder="refund A-17" required autoFocus autoComplete="off" />
        <button disabled={streaming || waiting}>Send</button>
        {streaming || waiting ? (
          <button type="button" onClick={stop}>Stop</button>
        ) : (
          <button type="button" disabled={!chat.messages.length} onClick={() => chat.regenerate()}>Regenerate</button>
        )}
      </form>
    </>
  );
}

function Part({ part, chat }) {
  if (part.type === "text") return <p>{part.text}</p>;
  if (part.type === "tool-question") return <Question part={part} chat={chat} />;
  if (!isToolUIPart(part)) return null;
  const decide = (approved) => chat.addToolApprovalResponse({ id: part.approval.id, approved });
  const endings = { "output-available": "done", "output-denied": "denied", "output-error": part.errorText };
  return part.state === "approval-requested" ? (
    <div className="card">
      <p>{part.approval.descriptor.prompt}</p>
      <button onClick={() => decide(true)}>Approve</button>
      <button onClick={() => decide(false)}>Deny</button>
    </div>
  ) : (
    <div className="card">
      <code>{getToolName(part)}</code> <small>{endings[part.state] ?? "running"}</small>
    </div>
  );
}

// A form for a question whose fields are all text.
function Question({ part, chat }) {
  const answer = (output) => chat.addToolOutput({ tool: "question", toolCallId: part.toolCallId, output });
  return (
    <div className="card">
      <p>{part.input.prompt}</p>
      {part.state === "input-available" ? (
        <form action={(form) => answer(Object.fromEntries(form))}>
          {Object.keys(part.input.schema.properties).map((name) => (
            <input key={name} name={name} aria-label={name} required />
          ))}
          <button>Answer</button>
          <button type="button" onClick={() => answer(null)}>Skip</button>
        </form>
      ) : (
        <small>{part.errorText ?? Object.values(part.output ?? {}).join(", ")}</small>
      )}
    </div>
  );
}

createRoot(document.getElementById("root")).render(<Chat />);
