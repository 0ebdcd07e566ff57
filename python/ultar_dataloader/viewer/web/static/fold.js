// On a phone, the summary and the forms would fill the first screen.
"use strict";

if (matchMedia("(width < 40rem)").matches) {
  document.querySelector(".fold:not(:has(.problem))")?.removeAttribute("open");
}
