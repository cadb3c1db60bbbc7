// Keeps what the user wrote and chose, for this browser tab only, so that Back and a reload bring it back.

const KEY = `talkwire ${location.pathname}`;

/** @type {Record<string, () => unknown>} */
const readers = {};
/** @type {Record<string, any>} */
let stored = {};
try {
  stored = JSON.parse(sessionStorage.getItem(KEY) ?? "{}");
} catch {
  // A browser may be set to refuse storage. The page then starts afresh.
}

/**
 * Have a value stored whenever the page is left, and get the one from the last time.
 * @template T
 * @param {string} name
 * @param {() => T} read
 * @returns {T | undefined}
 */
export function remember(name, read) {
  readers[name] = read;
  return stored[name];
}

/** @param {HTMLInputElement | HTMLTextAreaElement} field */
export function rememberField(field) {
  field.value = remember(field.id, () => field.value) ?? field.value;
}

/** @param {HTMLElement} group of radio buttons */
export function rememberChoice(group) {
  const buttons = [...group.querySelectorAll("input")];
  const value = remember(group.id, () => buttons.find((button) => button.checked)?.value);
  if (value) for (const button of buttons) button.checked = button.value === value;
}

function store() {
  const values = Object.entries(readers).map(([name, read]) => [name, read()]);
  try {
    sessionStorage.setItem(KEY, JSON.stringify(Object.fromEntries(values)));
  } catch {
    // Storage is refused or full, and the page is being left, so there is nobody to tell.
  }
}

addEventListener("pagehide", store);
document.addEventListener("visibilitychange", store); // a phone may drop a hidden page with no other event
