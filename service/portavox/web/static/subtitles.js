// Files made from the words on the page, so that they hold the user's edits and need no second upload.

const LINE_LENGTH = 42; // characters; a cue has two lines at most
const LONGEST_CUE = 7; // seconds
const SHORTEST_CUE = 1;
const PAUSE = 0.7;
const ENTITIES = { "&": "&amp;", "<": "&lt;", ">": "&gt;" };

export const formats = {
  txt: (words) => `${words.map(({ word }) => word).join(" ")}\n`,

  // SubRip has no escapes. An invisible character keeps players from seeing a tag or a timing line.
  srt: (words, duration) => cues(words, duration)
    .map((cue, index) => `${index + 1}\n${span(cue, ",")}\n${cue.text.replace(/[<{\\]|--(?=>)/g, "$&\u2060")}\n\n`)
    .join(""),

  vtt: (words, duration) => "WEBVTT\n\n" + cues(words, duration)
    .map((cue) => `${span(cue, ".")}\n${cue.text.replace(/[&<>]/g, (mark) => ENTITIES[mark])}\n\n`)
    .join(""),
};

function cues(words, duration) {
  const found = [];
  for (const { word, start, end } of words) {
    const cue = found.at(-1);
    const lines = cue?.text.split("\n");
    const fits = cue && lines.at(-1).length + 1 + word.length <= LINE_LENGTH;
    const goesOn = cue && start - cue.end < PAUSE && end - cue.start <= LONGEST_CUE && !/[.?!]$/.test(cue.text);
    if (goesOn && (fits || lines.length < 2)) Object.assign(cue, { end, text: cue.text + (fits ? " " : "\n") + word });
    else found.push({ start, end, text: word });
  }
  return found.map((cue, index) => {
    const end = Math.min(Math.max(cue.end, cue.start + SHORTEST_CUE), found[index + 1]?.start ?? duration);
    return { ...cue, end: Math.max(end, cue.start + 0.001) };
  });
}

function span({ start, end }, point) {
  const stamp = (seconds) => new Date(Math.round(1000 * seconds)).toISOString().slice(11, 23).replace(".", point);
  return `${stamp(start)} --> ${stamp(end)}`;
}
