export class Failure extends Error {
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

// The codes "offline" and "token" are the page's own.
export async function ask(op, fields = {}) {
  const token = sessionStorage.getItem("token");
  let response, reply;
  try {
    response = await fetch(`v1/${op}`, {
      method: "POST",
      // A refusal is an answer here, not a failed request for the console to report.
      headers: { "content-type": "application/json", prefer: "status=200", ...(token && { authorization: `Bearer ${token}` }) },
      body: JSON.stringify(fields),
      signal: AbortSignal.timeout(op === "status" ? 3000 : 15000),
    });
    reply = await response.json();
  } catch {
    throw new Failure("offline", "The daemon does not answer.");
  }
  if (reply.ok) return reply.result;
  throw new Failure(response.status === 401 ? "token" : reply.error.code, reply.error.message);
}
