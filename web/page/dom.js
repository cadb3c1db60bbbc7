// The few things that every part of the page does to the document. Text only ever goes in as text.

/**
 * @template {HTMLElement} [T=HTMLElement]
 * @param {string} id
 * @param {new () => T} [_kind] for the type checker
 */
export function byId(id, _kind) {
  return /** @type {T} */ (document.getElementById(id));
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 */
export function element(tag, properties) {
  return Object.assign(document.createElement(tag), properties);
}

/** The value of a group of radio buttons. @param {HTMLElement} group */
export function chosen(group) {
  return /** @type {HTMLInputElement} */ (group.querySelector(":checked")).value;
}

/** Say under a field what is wrong with it, or nothing. @param {HTMLElement} field @param {string} problem */
export function showProblem(field, problem) {
  const line = byId(`${field.id}-problem`);
  if (line.textContent !== problem) line.textContent = problem;
}
