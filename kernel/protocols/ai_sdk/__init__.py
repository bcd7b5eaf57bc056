"""The UI message stream of the Vercel AI SDK, version 6. A chat is a session, and a turn is one reply."""
