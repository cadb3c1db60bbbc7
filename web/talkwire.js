// What other pages import: a connection to the server, and a player for its speech.

export { Client, connect, TalkwireError, Turn } from "./client.js";
export { Playback, Player } from "./player.js";
