// Reads and fills the form of request options: model, language, keywords, speakers and subtitle layout.

import * as api from "./api.js";

const NAMES = new Intl.DisplayNames("en", { type: "language" });
const [model, language, keywords, speakers] = ["#pick-model", "#language", "#keywords", "#label-speakers"].map((selector) => document.querySelector(selector));

export function listen(callback) {
  document.querySelector("#options").oninput = callback;
}

/** Fill the list of models. `onPick` is called when the user picks another. */
export async function showModels(onPick) {
  const models = await api.models();
  model.replaceChildren(...models.map(({ id }) => new Option(id, id)));
  model.closest("label").hidden = models.length < 2;
  showLanguages(models[0].languages);
  model.oninput = () => {
    showLanguages(models[model.selectedIndex].languages);
    onPick();
  };
}

/** Fill the list of languages. The chosen one stays chosen if the model knows it. */
function showLanguages(codes) {
  const choices = codes.map((code) => new Option(NAMES.of(code), code, false, code === language.value));
  language.replaceChildren(language.options[0], ...choices.sort((one, other) => one.text.localeCompare(other.text)));
}

export function languageName(code) {
  return code && code !== "und" ? NAMES.of(code) : "";
}

export function hints() {
  const terms = keywords.value.split(",").map((term) => term.trim());
  return { model: model.value, language: language.value, keywords: terms.filter(Boolean), speakers: speakers.checked ? "auto" : "" };
}

export function layout() {
  return Object.fromEntries([...document.querySelectorAll("#layout input")].map(({ name, value }) => [name, value]));
}
