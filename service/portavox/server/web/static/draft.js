// A recording and its text, with the history of the user's changes.

const UNDO_GROUP_MS = 1000; // typing with shorter breaks is undone together
const MAX_UNDO_STEPS = 200;

export class Draft extends EventTarget {
  file = null; // null while the microphone is on
  duration = 0; // seconds; 0 until the server has replied
  warnings = [];
  lines = [];
  gaps = []; // { start, end, text }: speech that the text leaves out
  turns = []; // { start, speaker }: the speaker turns from diarization
  names = {}; // by speaker
  spoken = false; // whether it was recorded here, and so exists only in this page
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

  /** Apply a change that cannot be undone, such as the server's reply. */
  update(fields) {
    Object.assign(this, fields);
    this.dispatchEvent(new Event("update"));
  }

  /** Apply a change that the user can undo. If it was typed, `typedIn` is the line's id. */
  edit(fields, typedIn) {
    const continuesTyping = typedIn && typedIn === this.#typing.id && Date.now() - this.#typing.time < UNDO_GROUP_MS;
    if (!continuesTyping) this.#past = [...this.#past.slice(1 - MAX_UNDO_STEPS), this.#text()];
    this.#future = [];
    this.#change(fields, { id: typedIn, time: Date.now() });
  }

  undo() {
    this.#restore(this.#past, this.#future);
  }

  redo() {
    this.#restore(this.#future, this.#past);
  }

  #restore(from, to) {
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
