// Puts frames or a waveform, and the reason, in place of a player that the browser cannot run.

async function preview(player) {
  const figure = document.createElement("figure");
  const caption = document.createElement("figcaption");
  figure.className = "preview";
  caption.textContent = "This browser cannot play it. Finding out why…";
  figure.append(caption);
  player.after(figure);
  // Its sound may still play.
  player.classList.add(player.error ? "dead" : "blind");
  try {
    const answer = await fetch(player.dataset.preview + (player.error ? "" : "&audible=1"));
    if (!answer.ok) throw new Error();
    const { note, is_damaged: isDamaged, picture } = await answer.json();
    if (picture) figure.prepend(await canvasOf(picture));
    caption.textContent = note;
    caption.classList.toggle("problem", isDamaged);
  } catch {
    caption.textContent = "The viewer could not read it. Reload the page to see why.";
  }
}

// The page's policy allows no picture from a `data:` URL.
async function canvasOf(base64) {
  const bytes = Uint8Array.from(atob(base64), (x) => x.charCodeAt(0));
  const bitmap = await createImageBitmap(new Blob([bytes]));
  const canvas = document.createElement("canvas");
  [canvas.width, canvas.height] = [bitmap.width, bitmap.height];
  canvas.getContext("2d").drawImage(bitmap, 0, 0);
  return canvas;
}

for (const player of document.querySelectorAll("[data-preview]")) {
  const check = () => {
    const isBlind = player.readyState > 0 && player.videoWidth === 0;
    if ((player.error || isBlind) && !player.matches(".dead, .blind")) preview(player);
  };
  player.addEventListener("error", check);
  player.addEventListener("loadedmetadata", check);
  check();
}
