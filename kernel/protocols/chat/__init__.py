"""What AG-UI and the AI SDK share: a session as a chat, and each turn as a reply that is made of parts."""
