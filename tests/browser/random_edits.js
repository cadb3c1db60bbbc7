// A typist who edits at random, and a listener who falls behind, around the page's TypedText.

/** Returns what was heard, the text that was left, and all words that the text held after a finished edit. */
async function typeAtRandom(seed) {
  const { TypedText } = await import("./static/page/typed-text.js");
  let state = seed;
  const below = (count) => {
    state = (Math.imul(state, 1664525) + 1013904223) >>> 0;
    return Math.floor((state / 2 ** 32) * count);
  };
  const typed = new TypedText();
  const [heard, whole] = [[], new Set()];
  let [text, sent, heardTo, words, editedBehind] = ["", "", 0, 0, false];

  function listen(count) {
    for (const word of [...sent.slice(heardTo).matchAll(/\s*(\S+)/g)].slice(0, count)) {
      heard.push(word[1]);
      heardTo += word[0].length;
    }
  }

  function key(at, erased, added) {
    text = text.slice(0, at) + added + text.slice(at + erased);
    if (typed.edit(text, at + added.length, heardTo)) [sent, heardTo] = ["", 0];
    sent += typed.take(false);
    listen(below(8) ? 0 : 1);
  }

  function type(at, letters) {
    for (const [index, letter] of [...letters].entries()) key(at + index, 0, letter);
  }

  function pause() {
    sent += typed.take(true);
    listen(Infinity);
    typed.endTurn();
    [sent, heardTo] = ["", 0];
  }

  const newWord = () => `w${words++}${["é", "ß", "longer", "ж"][below(4)]}`; // no two are alike
  for (let step = 0; step < 30; step++) {
    const present = [...text.matchAll(/\S+/g)];
    const { 0: word, index } = present[below(present.length)] ?? {};
    const action = word ? below(seed % 2 ? 12 : 8) : 0;
    editedBehind ||= action > 7;
    if (action < 5) type(text.length, newWord() + [" ", ", ", ". ", "\n"][below(4)]);
    else if (action === 5) pause();
    else if (action === 6) {
      typed.endTurn(heardTo); // the turn fails
      [sent, heardTo] = ["", 0];
    } else if (action === 7) {
      for (let left = text.length - present.at(-1).index; left; left--) key(text.length - 1, 1, "");
      type(text.length, `${newWord()} `);
    } else if (action === 8) type(index + 1, "xy");
    else if (action === 9) key(index, word.length, newWord());
    else if (action === 10) key(index, 0, `${newWord()} ${newWord()} `);
    else key(index, word.length + 1, "");
    for (const each of text.match(/\S+/g) ?? []) whole.add(each);
  }
  pause();
  return { heard, text, whole: [...whole], editedBehind };
}

globalThis.typeAtRandom = typeAtRandom;
