// Keeps the ticks for all pages and tabs. Without it, those of one page still download.
"use strict";

{
  const form = document.getElementById("ticks");
  const listing = document.getElementById("ticked");
  const ids = document.body.dataset.ids.split(" ");
  // Each tick is an item of its own, so that two tabs never overwrite each other's.
  const load = () => Object.keys(localStorage).filter((x) => ids.includes(x.split(" ")[0]));
  const post = (path) =>
    fetch(path, { method: "POST", body: new URLSearchParams(load().map((x) => ["tick", x])) });
  let listingCount = 0;

  const show = () => {
    const ticks = new Set(load());
    for (const box of document.querySelectorAll("input[name=tick]")) {
      box.checked = ticks.has(box.value);
    }
    document.getElementById("tick-count").textContent = `${ticks.size} ticked`;
    for (const button of form.querySelectorAll("button")) button.disabled = !ticks.size;
  };

  const list = async () => {
    if (!listing) return;
    const own = ++listingCount;
    const text = await (await post(`/ticked${location.search}`)).text();
    const page = new DOMParser().parseFromString(text, "text/html");
    if (own !== listingCount) return;
    listing.replaceChildren(...(page.querySelector("main") ?? page.body).childNodes);
    show();
  };

  const forget = (ticks) => {
    for (const tick of ticks) localStorage.removeItem(tick);
    show();
  };

  const forgetDeleted = async () => {
    const answer = load().length && (await post("/gone"));
    if (answer.ok) forget((await answer.text()).split("\n"));
  };

  if (form) {
    const refresh = () => (show(), list());
    // The back button may bring a page whose ticks are old.
    addEventListener("pageshow", () => (refresh(), forgetDeleted()));
    addEventListener("storage", refresh);
    // On the list, a tile stays when its tick is removed, so that a slip can be undone.
    document.addEventListener("change", ({ target }) => {
      if (target.name !== "tick") return;
      if (target.checked) localStorage.setItem(target.value, "");
      forget(target.checked ? [] : [target.value]);
    });
    form.addEventListener("reset", (event) => {
      event.preventDefault();
      forget(load());
      list();
    });
    form.addEventListener("formdata", ({ formData }) => {
      formData.delete("tick");
      for (const tick of load()) formData.append("tick", tick);
    });
  }
}
