// A recording and its text, with the history of the user's changes.

const ONE_STEP_MS = 1000; // typing with shorter breaks is undone together
const MOST_STEPS = 200;

export class Draft extends EventTarget {
  file = null; // none yet while the microphone is on
  duration = 0; // until the server has said
  warnings = [];
  lines = [];
  gaps = []; // { start, end, text }: speech that the text leaves out
  turns = []; // { start, speaker }, as the server heard them
  names = {}; // by speaker
  spoken = false; // the recording exists only in this page
  unsaved = false;
  #past = [];
  #future = [];
  #typing = {};

  constructor(name, known = {}) {
    super();
    Object.assign(this, { name }, known);
  }

  get words() {
    return this.lines.flatMap(({ words }) => words);
  }

  get isEdited() {
    return this.#past.length > 0;
  }

  /** Take what the server says. */
  update(fields) {
    Object.assign(this, fields);
    this.dispatchEvent(new Event("update"));
  }

  /** Take a change that the user can undo. `typedIn` is the id of the line, if it came from the keys. */
  edit(fields, typedIn) {
    const goesOn = typedIn && typedIn === this.#typing.id && Date.now() - this.#typing.time < ONE_STEP_MS;
    if (!goesOn) this.#past = [...this.#past.slice(1 - MOST_STEPS), this.#text()];
    this.#future = [];
    this.#change(fields, { id: typedIn, time: Date.now() });
  }

  undo() {
    this.#travel(this.#past, this.#future);
  }

  redo() {
    this.#travel(this.#future, this.#past);
  }

  #travel(from, to) {
    if (!from.length) return;
    to.push(this.#text());
    this.#change(from.pop(), {});
  }

  #change(fields, typing) {
    this.#typing = typing;
    this.update({ ...fields, unsaved: true });
    this.dispatchEvent(new Event("edit"));
  }

  #text() {
    return { lines: this.lines, gaps: this.gaps };
  }
}
