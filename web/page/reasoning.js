// Takes a chat model's reasoning and tool calls out of its answer, by the same signs as the server does for speech.

const NAMES = "think|thinking|thought|reasoning|reflection|scratchpad|tool_call|tool_response";
const NOT_MENTIONED = String.raw`(?<!\x60|\b(?:an?|the) )`; // as in "the <think> tag"
const BLOCKS = [
  String.raw`<(${NAMES})(?: [^>]*[^/>])?>.*?(?:</\1>|$)`,
  String.raw`\[think\].*?(?:\[/think\]|$)`,
  String.raw`<\|channel\|>.*?(?:final<\|message\|>|$)`,
];
const BLOCK = new RegExp(`${NOT_MENTIONED}(?:${BLOCKS.join("|")})`, "gis");
const HALF_A_TAG = /<[a-z_|]*$/i;

/** A block that is never closed runs to the end. @param {string} text @param {boolean} [mayGoOn] */
export function withoutReasoning(text, mayGoOn = false) {
  const answer = text.replace(BLOCK, "").trimStart();
  return mayGoOn ? answer.replace(HALF_A_TAG, "") : answer;
}
