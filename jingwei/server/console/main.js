// Signing in, choosing the screen, and keeping it current.

import { connection, get, keepToken, persist, refresher, stream } from "./api.js";
import { chatView, newChatView } from "./chat.js";
import { el, emptyState, fill, icon } from "./dom.js";
import { inboxView } from "./inbox.js";
import { sessionHref } from "./links.js";
import { runView } from "./run.js";
import { markCurrent, showPerson, showSessions, showWaiting } from "./sidebar.js";

const PAGE_OF_SESSIONS = 30;
const MOST_SESSIONS = 1000;
const byId = (id) => document.getElementById(id);

let signedIn = new AbortController();
let visible = new AbortController();
let onScreen = new AbortController();
let person, view, viewHref, refreshLists;
let sessionLimit = PAGE_OF_SESSIONS;

/** The token rides in the link's fragment, which a browser never sends. It leaves the address bar at once. */
function takeTokenFromLink() {
  const token = location.hash.match(/^#token=(.+)/)?.[1];
  if (!token) return false;
  keepToken(decodeURIComponent(token));
  history.replaceState(null, "", "#/");
  return true;
}

function signIn() {
  signedIn.abort();
  signedIn = new AbortController();
  const { signal } = signedIn;
  persist(signal, async () => {
    person = await get("api/me");
    if (signal.aborted) return;
    byId("sign-in").hidden = true;
    byId("app").hidden = false;
    showPerson(person);
    refreshLists = refresher(signal, loadLists, showTrouble, 300);
    route();
    followChanges();
    return true;
  }, showTrouble);
}

/** For what keeps the whole page from being current. It goes once a request succeeds. */
function showTrouble(error) {
  const isOffline = !error.reason || error.reason === "offline";
  byId("trouble").textContent = isOffline ? "Offline. Reconnecting…" : error.message;
  byId("offline").hidden = false;
}

function showSignIn({ detail: error }) {
  signedIn.abort();
  person = null;
  const takesToken = error.headers.has("www-authenticate");
  byId("app").hidden = true;
  byId("sign-in").hidden = false;
  byId("token-field").hidden = !takesToken;
  byId("sign-in-help").textContent = takesToken
    ? "Open the link that the server printed, or enter its token."
    : "Sign in to the application that this page belongs to, and then continue.";
  byId("sign-in-error").textContent = byId("token").value ? "That is not this server's token." : "";
  byId("token").focus();
}

async function loadLists() {
  const [sessions, inbox] = await Promise.all([get(`api/sessions?limit=${sessionLimit}`), get("api/inbox")]);
  showSessions(sessions);
  showWaiting(inbox);
  markCurrent(viewHref);
  view.showInbox?.(inbox);
}

/** A browser allows six connections to a server, so a tab that is out of sight holds none. */
function followChanges() {
  visible.abort();
  if (!person || document.hidden) return;
  visible = new AbortController();
  const signal = AbortSignal.any([visible.signal, signedIn.signal]);
  persist(signal, async () => {
    for await (const change of stream("api/changes", signal)) {
      refreshLists();
      if (change.sessions === null || change.sessions.includes(view.session)) view.refresh();
    }
  }, showTrouble);
}

/** What a screen may do to the page around it, until another takes its place. */
function shellFor(signal) {
  const problem = el("div.problem", { role: "alert" });
  let shownExtras;
  return {
    person,
    signal,
    refreshLists,
    whileVisible: () => AbortSignal.any([signal, visible.signal]),
    show: (...nodes) => fill(byId("view"), problem, nodes),
    setHeader(title, extras) {
      byId("title").textContent = title;
      document.title = title ? `${title} · Jingwei` : "Jingwei";
      if (!shownExtras) fill(byId("bar-extras"), (shownExtras = extras)); // Once, so that it keeps the focus.
    },
    showError(error) {
      if (!["unknown_session", "forbidden", "not_found"].includes(error?.reason)) {
        problem.textContent = error && error.reason !== "offline" ? error.message : "";
        return;
      }
      onScreen.abort();
      fill(byId("view"), el("div.scroll.centred", emptyState(icon("close"), "Nothing to show here", error.message)));
    },
  };
}

function route() {
  onScreen.abort();
  onScreen = new AbortController();
  const shell = shellFor(AbortSignal.any([onScreen.signal, signedIn.signal]));
  const [, screen, session, task] = location.hash.split("/").map(decodeURIComponent);
  if (screen === "inbox") [view, viewHref] = [inboxView(shell), "#/inbox"];
  else if (screen === "chat" && session) [view, viewHref] = [chatView(shell, session), sessionHref(session)];
  else if (screen === "run" && session) [view, viewHref] = [runView(shell, session, task), sessionHref(session)];
  else [view, viewHref] = [newChatView(shell), "#/"];
  markCurrent(viewHref);
}

connection.addEventListener("signed-out", showSignIn);
connection.addEventListener("offline", showTrouble);
connection.addEventListener("online", () => (byId("offline").hidden = true));
document.addEventListener("visibilitychange", followChanges);
addEventListener("hashchange", () => (takeTokenFromLink() ? signIn() : person && route()));
byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  keepToken(byId("token").value);
  signIn();
});
byId("older").addEventListener("click", () => {
  sessionLimit = Math.min(sessionLimit + PAGE_OF_SESSIONS, MOST_SESSIONS);
  refreshLists();
});

takeTokenFromLink();
signIn();
