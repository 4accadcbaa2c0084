// The words on the page. Whatever comes from the server or the user is set as text, never as markup.

export const DOUBTFUL = 0.5; // confidences below these are shaded
const UNSURE = 0.9;
const PAUSE = 0.7; // seconds between words that start a new line
const LONG_LINE = 40; // words, after which the next full stop starts one
const LINGER = 0.3; // seconds for which a word stays lit after its end

const box = document.querySelector("#transcript");
let words = [];
let spans = [];
let lit = null;
let onChoose = () => {};

export function clock(seconds) {
  return new Date(1000 * seconds).toISOString().slice(11, 19).replace(/^0(0:0?)?/, "");
}

export function listen(callback) {
  onChoose = callback;
}

/** `placeholder` stands in for the words while there are none. */
export function show(timedWords, placeholder = "") {
  words = timedWords;
  spans = words.map(wordSpan);
  box.dataset.empty = placeholder;
  box.replaceChildren();
  let line, count;
  words.forEach((word, index) => {
    const before = words[index - 1];
    if (!before || word.start - before.end >= PAUSE || (count > LONG_LINE && /[.?!]$/.test(before.word))) {
      line = addLine(word.start);
      count = 0;
    }
    line.append(spans[index], " ");
    count++;
  });
  if (spans.length) spans[0].tabIndex = 0; // one stop for Tab; the arrow keys move from there
}

/** Begin a line of live speech, and return a function that adds to it. */
export function liveLine(seconds) {
  let line;
  return (text) => {
    (line ??= addLine(seconds)).append(text);
    box.scrollTop = box.scrollHeight;
  };
}

export function light(seconds, playing) {
  const index = words.findLastIndex((word) => word.start <= seconds + 0.005); // players round a position
  const span = (playing || seconds > 0) && seconds < words[index]?.end + LINGER ? spans[index] : null;
  if (span === lit) return;
  lit?.removeAttribute("aria-current");
  lit = span;
  if (!span) return;
  span.setAttribute("aria-current", "true");
  const top = span.offsetTop - box.scrollTop;
  if (top < 0 || top + span.offsetHeight > box.clientHeight) box.scrollTop = span.offsetTop - box.clientHeight / 3;
}

function addLine(seconds) {
  const [line, time, text] = ["div", "time", "p"].map((tag) => document.createElement(tag));
  line.className = "line";
  time.textContent = clock(seconds);
  text.dir = "auto";
  line.append(time, text);
  box.append(line);
  return text;
}

function wordSpan({ word, confidence }) {
  const span = document.createElement("span");
  span.textContent = word;
  span.className = `word ${confidence < DOUBTFUL ? "doubtful" : confidence < UNSURE ? "unsure" : ""}`;
  span.title = `Confidence ${Math.round(100 * confidence)}%`;
  span.role = "button";
  span.tabIndex = -1;
  return span;
}

box.onclick = (event) => {
  const word = words[spans.indexOf(event.target)];
  if (word) onChoose(word);
};

box.onkeydown = (event) => {
  const index = spans.indexOf(event.target);
  const moves = { ArrowLeft: index - 1, ArrowRight: index + 1, Home: 0, End: spans.length - 1 };
  if (index < 0) return;
  if (event.key === "Enter" || event.key === " ") onChoose(words[index]);
  else if (event.key in moves) spans[moves[event.key]]?.focus();
  else return;
  event.preventDefault();
};

box.addEventListener("focusin", (event) => {
  if (!spans.includes(event.target)) return;
  box.querySelector('[tabindex="0"]').tabIndex = -1;
  event.target.tabIndex = 0;
});
