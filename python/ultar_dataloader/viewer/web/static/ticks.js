// Keeps the ticks of this tab from page to page. Without it, those of one page still download.
"use strict";

const form = document.getElementById("ticks");
const store = `ticks ${document.body.dataset.name}`;
const boxes = [...document.querySelectorAll("input[type=checkbox][name=key]")];
const load = () => new Set(JSON.parse(sessionStorage.getItem(store) ?? "[]"));

function show(ticks) {
  sessionStorage.setItem(store, JSON.stringify([...ticks]));
  for (const box of boxes) box.checked = ticks.has(box.value);
  document.getElementById("tick-count").value = `${ticks.size} ticked`;
  for (const button of form.querySelectorAll("button")) button.disabled = !ticks.size;
}

if (form) {
  // The back button may bring a page whose ticks are old.
  addEventListener("pageshow", () => show(load()));
  for (const box of boxes) {
    box.addEventListener("change", () => {
      const ticks = load();
      ticks[box.checked ? "add" : "delete"](box.value);
      show(ticks);
    });
  }
  form.addEventListener("reset", () => show(new Set()));
  form.addEventListener("formdata", ({ formData }) => {
    formData.delete("key");
    for (const key of load()) formData.append("key", key);
  });
}
