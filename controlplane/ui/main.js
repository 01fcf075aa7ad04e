// Starts the console.

import { h, render } from "preact";
import { Frame } from "./frame.js";

addEventListener("keydown", (event) => {
  const isTyping = event.target instanceof Element && event.target.matches("input, textarea, select");
  const search = document.querySelector("input[type=search]");
  if (event.key !== "/" || isTyping || event.ctrlKey || event.metaKey || !(search instanceof HTMLElement)) return;
  event.preventDefault();
  search.focus();
});

document.getElementById("loading")?.remove();
render(h(Frame, null), document.getElementById("console") ?? document.body);
