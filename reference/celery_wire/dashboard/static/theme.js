// Light or dark: the system's, until the button chooses. It runs before the page is drawn.
"use strict";

document.documentElement.dataset.theme = localStorage.getItem("theme") ?? "system";

document.addEventListener("click", (event) => {
  if (!event.target.closest("#theme")) return;
  const settings = document.documentElement.dataset;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const wanted = (settings.theme === "system" ? system : settings.theme) === "dark" ? "light" : "dark";
  settings.theme = wanted === system ? "system" : wanted;
  localStorage.setItem("theme", settings.theme);
  document.dispatchEvent(new Event("redraw"));
});
