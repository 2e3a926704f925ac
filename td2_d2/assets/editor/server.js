// The server makes and saves each change, and answers with the clip's new state.

let state = data.state;
let [waiting, queue] = [0, Promise.resolve()];

function say(text, hasFailed = false) {
  $("status").textContent = text;
  $("status").classList.toggle("failed", hasFailed);
}

async function post(change) {
  const body = JSON.stringify({ revision: state.revision, change });
  const options = { method: "POST", headers: { "Content-Type": "application/json" }, body, keepalive: body.length < 20000 };
  const answer = await fetch("edit", options).then((response) => response.json())
    .catch(() => ({ error: "Is `td2 label` still running? If it was restarted, open its new address." }));
  if (answer.error) throw new Error(answer.error);
  return answer;
}

/** Changes are sent one after the other. Resolves to whether this one was made. */
function edit(kind, fields = {}) {
  waiting += 1;
  say("Saving…");
  queue = queue.then(() => post({ edit: kind, ...fields })).then((answer) => {
    showState(answer);
    if (waiting === 1) say("Saved");
    return true;
  }, (error) => {
    say(`Not saved. ${error.message}`, true);
    return false;
  }).finally(() => (waiting -= 1));
  return queue;
}

window.onbeforeunload = (event) => void (waiting && event.preventDefault());
