// Gives each speaker a colour, and a field in which to name them.

const HUES = [185, 305, 55, 255, 135, 10]; // in degrees; consecutive speakers get distant hues

const list = document.querySelector("#speakers");
const fields = new Map();
let draft = null;

export function nameOf({ names }, speaker) {
  return names[speaker]?.trim() || `Speaker ${speaker}`;
}

export function tint(element, speaker) {
  element.style.setProperty("--hue", HUES[(parseInt(speaker, 36) - 10) % HUES.length]);
}

export function show(next) {
  const speakers = [...new Set(next.lines.map(({ speaker }) => speaker))].filter(Boolean).sort();
  if (next === draft && String(speakers) === String([...fields.keys()])) return;
  draft = next;
  fields.clear();
  for (const speaker of speakers) {
    const [placeholder, value] = [`Speaker ${speaker}`, draft.names[speaker] ?? ""];
    const field = Object.assign(document.createElement("input"), { placeholder, value, ariaLabel: `Name of speaker ${speaker}` });
    field.oninput = () => draft.update({ names: { ...draft.names, [speaker]: field.value }, unsaved: true });
    tint(field, speaker);
    fields.set(speaker, field);
  }
  list.hidden = !speakers.length;
  list.querySelector("div").replaceChildren(...fields.values());
}

export function rename(speaker) {
  fields.get(speaker).select();
}
