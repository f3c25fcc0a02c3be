// The addresses of the console's screens.

import { el } from "./dom.js";

export const sessionHref = (session, screen = "chat") => `#/${screen}/${encodeURIComponent(session)}`;

/** The switch between a Session's chat and its run. A run shows prompts, which not everyone may read. */
export function sessionTabs(session, current, person) {
  const tab = (screen, label) =>
    el("a", { href: sessionHref(session, screen), "aria-current": screen === current && "page" }, label);
  return person.may_approve && el("nav.tabs", { "aria-label": "Session" }, tab("chat", "Chat"), tab("run", "Run"));
}
