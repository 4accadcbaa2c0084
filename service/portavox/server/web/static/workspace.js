// Holds the open draft, and does everything that can replace it or its text. It asks before any of that loses work.
// It does not touch the DOM, so that tests can drive it through thousands of actions.

import { hasWords, speakersOf } from "./document.js";
import { Draft } from "./draft.js";
import { UserError } from "./errors.js";
import { fromTranscription, fromWords, liveLine, withSpeakers } from "./lines.js";
import { alignedScript, partialTranscript, wholeTranscript } from "./results.js";

/** Sends "change" after every change, and "edit" too after one that the user made. */
export class Workspace extends EventTarget {
  draft = null; // the one that is shown
  kept = null; // the one to keep: the previous draft, until a new one has some text or a recording
  activity = "idle"; // or "working" or "listening"
  #services;
  #task = new AbortController(); // cancels the transcription or alignment in progress
  #stopMicrophone = null;
  #editCount = 0;

  /**
   * `transcribe` and `align` are those of api.js, and `record` is that of microphone.js.
   * `ask(reason, choices)` resolves to the choice that the user made, or to "" to leave things as they are.
   */
  constructor({ transcribe, align, record, ask }) {
    super();
    this.#services = { transcribe, align, record, ask };
  }

  get isBusy() {
    return this.activity !== "idle";
  }

  /** Return a sentence about what would be lost with the draft, or "" if it can be had again. */
  get atStake() {
    const { draft, kept } = this;
    if (this.activity === "listening" || kept?.hasUnsavedAudio) return "The audio that you recorded has not been downloaded.";
    if (kept?.hasUnsavedEdits) return `Your work on ${kept.name} has not been downloaded.`;
    return this.isBusy ? `${draft.name} is still being transcribed.` : "";
  }

  restore(fields) {
    this.kept = new Draft(fields);
    this.#show(this.kept, "idle");
  }

  /** Open a recording, and transcribe it, or align a `script` to it: { text, keepsLines }. */
  async open(file, options, script) {
    if (!(await this.#mayReplaceDraft())) return;
    const draft = new Draft({ name: file.name, file });
    await this.#work(draft, async (signal) => {
      if (script) await this.#align(draft, script, options, signal);
      else await this.#transcribe(draft, options, signal);
      if (hasWords(draft.doc) || !this.kept) this.kept = draft;
      else throw new UserError(`No speech was heard in ${file.name}, so ${this.kept.name} stays open.`);
    });
  }

  async transcribeAgain(options) {
    const { draft } = this;
    const hasNewSpeakers = options.speakers && options.speakers !== draft.doc.options?.speakers;
    const choice = await this.#askAboutText(hasNewSpeakers ? ["replace", "label"] : ["replace"]);
    if (choice === "label") await this.#work(draft, (signal) => this.#labelSpeakers(draft, options, signal));
    else if (choice) await this.#work(draft, (signal) => this.#transcribe(draft, options, signal));
  }

  async alignScript(script, options) {
    const { draft } = this;
    if (await this.#askAboutText(["replace"])) await this.#work(draft, (signal) => this.#align(draft, script, options, signal));
  }

  /** Start a recording with live text. `onBreak(message)` is called if its session ends by itself. */
  async listen(options, onBreak) {
    if (!(await this.#mayReplaceDraft())) return;
    const [task, editCount] = [this.#task, this.#editCount];
    const draft = new Draft({ name: "Recording", isRecordedHere: true, hasUnsavedAudio: true });
    const turns = new Map();
    const onText = (text, start, end, interim = "") => {
      if (text || interim) turns.set(start, liveLine(text, interim, start, end));
      else turns.delete(start);
      draft.amend({ lines: [...turns.values()], isRedacted: options.redact.length > 0 });
    };
    const stop = await this.#services.record(options, { onText, onBreak });
    // While the browser asked for the microphone, the user may have chosen a file or made an edit.
    const isWanted = this.#task === task && (this.#editCount === editCount || (await this.#mayReplaceDraft()));
    if (!isWanted) {
      stop();
      return;
    }
    this.#interrupt();
    this.#stopMicrophone = stop;
    this.#show(draft, "listening");
  }

  /** Stop the task or recording in progress, and keep its results so far. */
  cancel() {
    this.#interrupt();
    this.#show(this.kept, "idle");
  }

  /** Close the draft if the user agrees, and return whether they did. */
  async erase() {
    const reason = `This closes the recording, and removes all that any tab of this page has kept in the browser. ${this.atStake}`;
    if (!(await this.#services.ask(reason.trim(), ["erase"]))) return false;
    this.#interrupt();
    this.kept = null;
    this.#show(null, "idle");
    return true;
  }

  async #mayReplaceDraft() {
    return !this.atStake || Boolean(await this.#services.ask(this.atStake, ["replace"]));
  }

  async #askAboutText(choices) {
    if (!this.draft.doc.isEdited) return "replace";
    return this.#services.ask("The new text takes the place of yours. Undo brings yours back.", choices);
  }

  #interrupt() {
    this.#task.abort();
    this.#task = new AbortController();
    if (!this.#stopMicrophone) return;
    this.draft.file = this.#stopMicrophone();
    this.#stopMicrophone = null;
    this.kept = this.draft;
  }

  /** Show a draft while `action` works on it. Afterwards the kept draft is shown, so a file that gives no text costs nothing. */
  async #work(draft, action) {
    this.#interrupt();
    const task = this.#task;
    this.#show(draft, "working");
    try {
      await action(task.signal);
    } finally {
      if (this.#task === task) this.#show(this.kept, "idle");
    }
  }

  async #transcribe(draft, options, signal) {
    const lines = [];
    const reply = await this.#services.transcribe(draft.file, options, signal, (segments) => {
      const isFirst = !lines.length;
      lines.push(...segments.map(({ words }) => fromWords(words)));
      if (isFirst) this.#replaceText(draft, partialTranscript([...lines], options));
      else draft.amend({ lines: [...lines] });
    });
    const fields = wholeTranscript(draft.doc, reply, options);
    if (lines.length) draft.amend(fields);
    else this.#replaceText(draft, fields);
  }

  async #align(draft, { text, keepsLines }, options, signal) {
    const { doc } = draft;
    const hasSpeakers = speakersOf(doc).length && ["speakers", "track"].every((name) => doc.options?.[name] === options[name]);
    const labelled = hasSpeakers ? doc.lines : options.speakers ? await this.#findSpeakers(draft, options, signal) : [];
    const reply = await this.#services.align(draft.file, { text, keepsLines }, options, signal);
    this.#replaceText(draft, alignedScript(doc, reply, options, keepsLines, labelled));
  }

  /** Apply the option `speakers` alone, to the text as it is. */
  async #labelSpeakers(draft, { speakers, ...others }, signal) {
    const options = { ...(draft.doc.options ?? others), speakers };
    const labelled = await this.#findSpeakers(draft, options, signal);
    draft.commit({ lines: withSpeakers(draft.doc.lines, labelled), options });
  }

  async #findSpeakers(draft, options, signal) {
    return fromTranscription(await this.#services.transcribe(draft.file, { ...options, translate: false }, signal, () => {}));
  }

  /** Put new text in a draft. Undo brings the old text back, unless there was none, or only live text. */
  #replaceText(draft, fields) {
    if (hasWords(fields)) this.kept = draft;
    if (draft.doc.options || draft.doc.isEdited) draft.commit(fields);
    else draft.amend(fields);
  }

  #show(draft, activity) {
    for (const type of ["change", "edit"]) {
      this.draft?.removeEventListener(type, this.#pass);
      draft?.addEventListener(type, this.#pass);
    }
    [this.draft, this.activity] = [draft, activity];
    this.dispatchEvent(new Event("change"));
  }

  #pass = ({ type }) => {
    if (type === "edit") this.#editCount++;
    this.dispatchEvent(new Event(type));
  };
}
