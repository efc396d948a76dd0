// Unpacks each block of data when a view first needs it, and adds it to the summary.

const blocks = new Map();

async function unpack(id) {
  const text = atob(document.getElementById(id).textContent);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("gzip"))).json();
}

function loadOnce(id, merge) {
  if (!blocks.has(id)) blocks.set(id, unpack(id).then(merge));
  return blocks.get(id);
}

async function summary() {
  const data = await unpack("summary");
  for (const concept of data.concepts) concept.users = [];
  for (const concept of data.concepts) for (const rank of concept.parts) data.concepts[rank].users.push(concept);
  return data;
}

function extend(data, firstRank, additions) {
  additions.forEach((addition, at) => Object.assign(data.concepts[firstRank + at], addition));
}

function loadPortrait(data, rank) {
  const batch = Math.floor(rank / data.batch);
  return loadOnce(`portraits${batch}`, (portraits) => extend(data, batch * data.batch, portraits));
}

function loadInstances(data) {
  return loadOnce("instances", ({ concepts, ...shared }) => extend(Object.assign(data, shared), 0, concepts));
}
