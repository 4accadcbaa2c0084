// Lets the user edit the transcript. One line at a time is editable, so that text can still be selected across lines.
// The browser edits that line; its text is then read back into the draft, and drawn again.

import { WORD, edited, isLowConfidence, joined, middle, split, startOf, wordAfter } from "./lines.js";
import * as player from "./player.js";
import { rename } from "./speakers.js";
import { box, paragraphOf, shownAt } from "./transcript.js";

let draft = null; // null while the server is still transcribing
let active = null; // the editable paragraph
let composing = false; // whether an input method is composing text, which redrawing the line would interrupt

export function allow(editable) {
  draft = editable;
  if (!draft) activate(null);
}

/** Redraw by calling `show`, and then restore the selection. */
export function keepingCaret(show) {
  if (composing) return;
  const [paragraph, range] = [active, active === document.activeElement && selected()];
  show();
  if (range && paragraph.isConnected) select(paragraph, ...range);
}

/** Select the next low-confidence word, and play it. */
export function review() {
  const from = active?.isConnected ? draft.lines.indexOf(shownAt(active).line) : 0;
  const offset = active?.contains(getSelection().anchorNode) ? selected()[1] : 0;
  const candidates = draft.lines.flatMap((line, row) => wordOffsets(line)
    .map((offsets) => ({ ...offsets, line, isAhead: row > from || (row === from && offsets.from >= offset) }))
    .filter(({ word }) => isLowConfidence(word)));
  const next = candidates.find(({ isAhead }) => isAhead) ?? candidates[0];
  if (!next) return;
  enter(next.line, next.from, next.to);
  player.play(next.word.start);
}

/** Undo or redo, and leave the caret where the text changed. */
export function undoOrRedo(direction) {
  const [before, hadFocus] = [draft.lines, box.contains(document.activeElement)];
  draft[direction]();
  const row = draft.lines.findIndex((line, index) => line.text !== before[index]?.text);
  const line = draft.lines.at(row);
  if (!line || !hadFocus) return;
  const [now, then] = [line.text, before[row]?.text ?? ""];
  let same = 0;
  while (same < Math.min(now.length, then.length) && now.at(-1 - same) === then.at(-1 - same)) same++;
  enter(line, now.length - same);
}

function activate(paragraph) {
  if (paragraph === active) return;
  for (const name of ["contenteditable", "role", "aria-label"]) active?.removeAttribute(name);
  active = paragraph;
  if (!active) return;
  makeTabStop(active);
  const ariaLabel = `Text at ${active.previousElementSibling.textContent}`;
  Object.assign(active, { contentEditable: "plaintext-only", role: "textbox", ariaLabel });
}

function makeTabStop(paragraph) {
  box.querySelector('p[tabindex="0"]')?.setAttribute("tabindex", "-1");
  paragraph.tabIndex = 0;
}

function enter(line, from, to = from) {
  activate(paragraphOf(line));
  active.focus();
  select(active, from, to);
}

/** Return the selection's start and end offsets in a paragraph's text. */
function selected(paragraph = active) {
  const { anchorNode, anchorOffset, focusNode, focusOffset } = getSelection();
  const offsetOf = (node, offset) => {
    if (!paragraph.contains(node)) return 0;
    const range = new Range();
    range.setStart(paragraph, 0);
    range.setEnd(node, offset);
    return range.toString().length;
  };
  return [offsetOf(anchorNode, anchorOffset), offsetOf(focusNode, focusOffset)].sort((one, other) => one - other);
}

function select(paragraph, from, to) {
  const point = (offset) => {
    const walker = document.createTreeWalker(paragraph, NodeFilter.SHOW_TEXT);
    for (let node; (node = walker.nextNode()); offset -= node.length) if (offset <= node.length) return [node, offset];
    return [paragraph, paragraph.childNodes.length];
  };
  getSelection().setBaseAndExtent(...point(from), ...point(to));
}

/** Return each word with its offsets in the line's text. */
function wordOffsets({ text, words }) {
  return [...text.matchAll(WORD)].map(({ 0: { length }, index }, i) => ({ word: words[i], from: index, to: index + length }));
}

function replace(old, lines, more = {}, typedIn = null) {
  player.pause();
  draft.edit({ lines: draft.lines.toSpliced(draft.lines.indexOf(old[0]), old.length, ...lines), ...more }, typedIn);
}

/** Copy the text that the browser has edited into the draft. */
function readBack() {
  const { id } = shownAt(active).line;
  const line = draft.lines.find((line) => line.id === id); // a check may have replaced the line since it was drawn
  const text = active.textContent.replaceAll("\n", "");
  if (text !== line.text) replace([line], [edited(line, text)], {}, id);
}

/** Replace the selection with `text`. If Chromium did that itself, the new text would keep the old words' colours. */
function typeOverSelection(text, typedIn) {
  const [{ line }, [from, to]] = [shownAt(active), selected()];
  replace([line], [edited(line, line.text.slice(0, from) + text + line.text.slice(to))], {}, typedIn);
  enter(line, from + text.length);
}

function join(first, second) {
  const line = joined(first, second);
  replace([first, second], [line]);
  enter(line, line.text.length - second.text.trimStart().length);
}

/** Insert the recognised text of a gap, which is speech that the draft leaves out. */
function fill(gap) {
  const old = draft.lines.findLast(({ start }) => start <= middle(gap)) ?? draft.lines[0];
  const offset = wordOffsets(old)[wordAfter(old, gap)]?.from ?? old.text.length;
  const head = `${old.text.slice(0, offset).trimEnd()} ${gap.text}`.trimStart();
  const span = { start: Math.min(old.start, gap.start), end: Math.max(old.end, gap.end) };
  const line = edited({ ...old, ...span }, `${head} ${old.text.slice(offset)}`.trimEnd());
  replace([old], [line], { gaps: draft.gaps.filter((other) => other !== gap) });
  enter(line, head.length);
}

/** Move the caret to the neighbouring line if it is at this line's edge, and return whether it moved. */
function move(line, key) {
  const isBack = key === "ArrowUp" || key === "ArrowLeft";
  const neighbour = draft.lines[draft.lines.indexOf(line) + (isBack ? -1 : 1)];
  const [caret] = selected();
  const top = () => getSelection().getRangeAt(0).getClientRects()[0]?.top;
  let isAtEdge = caret === (isBack ? 0 : line.text.length);
  if (!isAtEdge && (key === "ArrowUp" || key === "ArrowDown")) {
    const own = top();
    select(active, ...Array(2).fill(isBack ? 0 : line.text.length));
    isAtEdge = Math.abs(top() - own) < 4;
    select(active, caret, caret);
  }
  if (isAtEdge && neighbour) enter(neighbour, key === "ArrowLeft" ? neighbour.text.length : 0);
  return Boolean(isAtEdge && neighbour);
}

box.onclick = ({ target, pointerType }) => {
  const { line, note } = shownAt(target);
  if (target.matches(".listen")) player.play(note.start);
  if (target.matches(".insert") && draft) fill(note);
  if (!line) return;
  if (target.matches(".speaker")) return rename(line.speaker);
  if (!getSelection().isCollapsed) return player.pause();
  const paragraph = paragraphOf(line);
  if (target.matches("time")) return player.play(startOf(line));
  if (target.matches(".word")) player.play(line.words[[...paragraph.children].indexOf(target)].start);
  if (!draft) return;
  // A first tap only plays, since a phone's keyboard would hide half the text.
  if (pointerType === "touch" && !paragraph.classList.contains("tapped")) {
    box.querySelector(".tapped")?.classList.remove("tapped");
    paragraph.classList.add("tapped");
    if (paragraph !== active) activate(null);
  } else enter(line, ...selected(paragraph));
};

// A selection that was dragged inside one line can be typed over.
box.onpointerup = ({ target, pointerType }) => {
  const { line } = shownAt(target);
  const { anchorNode, focusNode, isCollapsed } = getSelection();
  if (!draft || !line || isCollapsed || pointerType === "touch") return;
  const paragraph = paragraphOf(line);
  if (paragraph.contains(anchorNode) && paragraph.contains(focusNode)) enter(line, ...selected(paragraph));
};

box.addEventListener("focusin", ({ target }) => {
  if (draft && target !== active && target.matches("p:focus-visible")) enter(shownAt(target).line, 0);
});

box.onkeydown = (event) => {
  const { key, target, shiftKey, altKey, isComposing } = event;
  if (target !== active || isComposing) return;
  const { line } = shownAt(active);
  const command = (event.ctrlKey || event.metaKey) && !altKey;
  if (command && ["z", "y"].includes(key.toLowerCase())) undoOrRedo(key.toLowerCase() === "y" || shiftKey ? "redo" : "undo");
  else if (command && !shiftKey && key === "Home") enter(draft.lines[0], 0);
  else if (command && !shiftKey && key === "End") enter(draft.lines.at(-1), draft.lines.at(-1).text.length);
  else if (command || shiftKey || altKey) return;
  else if (key === "Enter") player.play(wordOffsets(line).find(({ to }) => to >= selected()[0])?.word.start ?? startOf(line));
  else if (!(key.startsWith("Arrow") && getSelection().isCollapsed && move(line, key))) return;
  event.preventDefault();
};

box.onbeforeinput = (event) => {
  if (composing) return;
  const { line } = shownAt(active);
  const [row, [from, to], kind] = [draft.lines.indexOf(line), selected(), event.inputType];
  const [previous, next] = [draft.lines[row - 1], draft.lines[row + 1]];
  if (kind === "historyUndo" || kind === "historyRedo") undoOrRedo(kind === "historyUndo" ? "undo" : "redo");
  else if (kind === "insertLineBreak" || kind === "insertParagraph") {
    const halves = split(line, from);
    replace([line], halves);
    enter(halves[1], 0);
  } else if (kind === "insertText" && from < to) typeOverSelection(event.data ?? "", line.id);
  else if (/^delete.*Backward$/.test(kind) && to === 0 && previous) join(previous, line);
  else if (/^delete.*Forward$/.test(kind) && from === line.text.length && next) join(line, next);
  else if (kind !== "insertFromDrop" && kind !== "deleteByDrag") return;
  event.preventDefault();
};

box.onpaste = (event) => {
  if (document.activeElement !== active) return;
  event.preventDefault();
  typeOverSelection(event.clipboardData.getData("text/plain").replace(/\s+/g, " "));
};

box.oninput = () => composing || readBack();
box.addEventListener("compositionstart", () => {
  composing = true;
  player.pause();
});
box.addEventListener("compositionend", () => {
  composing = false;
  readBack();
  draft.update({}); // draw the updates that arrived during the composition
});
