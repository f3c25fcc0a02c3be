// The message box. What is in it stays there, through reloads too, until the server has taken it.

import { randomId } from "./api.js";
import { el, fill, icon } from "./dom.js";

const IMAGE_TYPES = ["image/png", "image/jpeg", "image/gif", "image/webp"];

function readAsDataUrl(file) {
  return new Promise((resolve, reject) => {
    const reader = Object.assign(new FileReader(), { onload: () => resolve(reader.result), onerror: reject });
    reader.readAsDataURL(file);
  });
}

/** `send({text, images, request_id})` and `stop()` return promises. `place` names the box, for its draft. */
export function composer(place, { send, stop }) {
  const storageKey = `jingwei draft ${location.pathname} ${place}`;
  // The ID changes only with the message, so sending again after a lost response starts nothing new.
  let draft = JSON.parse(localStorage.getItem(storageKey)) ?? { text: "", requestId: randomId() };
  let images = [];
  let state = { canSend: false, canStop: false };
  let sending = false;

  const box = el("textarea", { rows: 1, dir: "auto", "aria-label": "Message", oninput: edited, onkeydown, onpaste });
  const picker = el("input", { type: "file", accept: IMAGE_TYPES.join(), multiple: true, hidden: true });
  const previews = el("div.previews");
  const error = el("p.error", { role: "alert" });
  const attach = el("button.icon", { type: "button", "aria-label": "Attach an image" }, icon("attach"));
  const sendButton = el("button.icon.primary", { "aria-label": "Send" }, icon("send"));
  const stopButton = el("button.stop", { type: "button", onclick: onStop }, icon("stop"), "Stop");
  const form = el(
    "form.composer",
    { onsubmit, ondrop, ondragover: (event) => event.preventDefault() },
    error,
    el("div.box", previews, el("div.line", attach, picker, box, stopButton, sendButton)),
  );
  box.value = draft.text;
  attach.addEventListener("click", () => picker.click());
  picker.addEventListener("change", () => add([...picker.files]).then(() => (picker.value = "")));

  function edited() {
    draft = { text: box.value, requestId: randomId() };
    if (draft.text) localStorage.setItem(storageKey, JSON.stringify(draft));
    else localStorage.removeItem(storageKey);
    draw();
  }

  function draw() {
    box.readOnly = sending;
    box.placeholder = state.placeholder ?? "";
    box.style.height = "auto";
    if (box.value) box.style.height = `${box.scrollHeight}px`;
    sendButton.disabled = sending || !state.canSend || !box.value.trim();
    sendButton.hidden = state.canStop && !state.canSend;
    stopButton.hidden = !state.canStop;
  }

  function setImages(urls) {
    images = urls;
    const preview = (src, at) => {
      const remove = () => setImages(images.toSpliced(at, 1));
      const button = el("button.icon", { type: "button", "aria-label": "Remove", onclick: remove }, icon("close"));
      return el("div", el("img", { src, alt: "An image to send" }), button);
    };
    fill(previews, images.map(preview));
    edited();
  }

  async function add(files) {
    const refused = files.find((file) => !IMAGE_TYPES.includes(file.type));
    error.textContent = refused ? `${refused.name} is not a PNG, JPEG, GIF or WebP image.` : "";
    const added = await Promise.all(files.filter((file) => IMAGE_TYPES.includes(file.type)).map(readAsDataUrl));
    setImages([...images, ...added]);
  }

  function onpaste(event) {
    if (!event.clipboardData.getData("text/plain")) add([...event.clipboardData.files]);
  }

  function ondrop(event) {
    if (!event.dataTransfer.files.length) return;
    event.preventDefault();
    add([...event.dataTransfer.files]);
  }

  function onkeydown(event) {
    // Enter also picks a candidate in an input method, as for Chinese. Safari reports that as key code 229.
    if (event.key !== "Enter" || event.shiftKey || event.isComposing || event.keyCode === 229) return;
    if (matchMedia("(pointer: coarse)").matches) return; // A phone has no other way to start a line.
    onsubmit(event);
  }

  async function onsubmit(event) {
    event.preventDefault();
    if (sendButton.disabled) return;
    sending = true;
    error.textContent = "";
    draw();
    try {
      await send({ text: draft.text, images: images.map((url) => url.split(",")[1]), request_id: draft.requestId });
      box.value = "";
      setImages([]);
    } catch (problem) {
      error.textContent = `Not sent. ${problem.message}`;
    }
    sending = false;
    draw();
  }

  async function onStop() {
    stopButton.disabled = true;
    error.textContent = "";
    try {
      await stop();
    } catch (problem) {
      if (problem.reason !== "ended") error.textContent = `Not stopped. ${problem.message}`;
    }
    stopButton.disabled = false;
    box.focus();
  }

  return {
    node: form,
    focus: () => box.focus(),
    /** `{canSend, canStop, placeholder}` */
    update(next) {
      state = next;
      draw();
    },
  };
}
