// A client for conjugated, after docs/protocol.md. One numbered change is in flight at a time.
import { decode, encode } from "@msgpack/msgpack";
import { uptime } from "node:os";
import { setTimeout as sleep } from "node:timers/promises";
import { Dealer } from "zeromq";

const BATCH = 4096;
const BATCH_BYTES = 2 << 20; // Half of what a header may take.
const LINGER_MS = 5;
const SILENCE_MS = 2000;

// Monotonic seconds. On Linux, only the uptime goes on while the machine is suspended.
const clock = process.platform === "linux" ? uptime : () => performance.now() / 1000;

export class ConjugatedError extends Error {
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

export class Client {
  #socket = new Dealer({ linger: 0, immediate: true, sendTimeout: 0 });
  #waiting = new Map(); // By request id: what takes its reply.
  #lastId = 0;
  #producer = null;
  #sequence = 0;
  #changes = Promise.resolve(); // The end of the queue.
  #batch = { stream: [], values: [], bytes: 0 };
  #held = 0;
  #errors = [];
  #closed = false;

  constructor(endpoint = process.env.CONJUGATED_ENDPOINT ?? "tcp://127.0.0.1:7410", { timeout = 30, buffer = 1e6 } = {}) {
    Object.assign(this, { endpoint, timeout, buffer });
    this.#socket.connect(endpoint);
    this.#receive();
  }

  // Buffers one observation. Await it, and it holds you back while the buffer is full.
  async observe(stream, value) {
    if (this.#closed) throw new ConjugatedError("unavailable", "the client is closed");
    const bytes = 3 * JSON.stringify([stream, value]).length + 10;
    if (bytes > BATCH_BYTES) throw new ConjugatedError("over_limit", "the observation is too large to send");
    if (this.#batch.bytes + bytes > BATCH_BYTES || this.#batch.values.length === BATCH) this.#seal();
    if (!this.#batch.values.length) {
      Object.assign(this.#batch, { time: Date.now() / 1000, observed: clock() });
      setTimeout(() => this.#seal(), LINGER_MS);
    }
    this.#batch.stream.push(stream);
    this.#batch.values.push(typeof value === "object" ? structuredClone(value) : value);
    this.#batch.bytes += bytes;
    if (++this.#held > this.buffer) await this.#drain();
  }

  // Resolves once all that was observed is on disk. Rejects with the first refusal since the last flush.
  async flush() {
    await this.#drain();
    const [first] = this.#errors.splice(0);
    if (first) throw first;
  }

  // A request that changes nothing, such as ask("query", { stream: "x" }). It sees all that was observed before.
  async ask(op, fields = {}) {
    await this.#drain();
    return resultOf((await this.#exchange({ op, ...fields }, Date.now() + 1000 * this.timeout)).reply);
  }

  // A change, such as change("create", { stream: "x", model: "poisson" }), applied exactly once.
  change(op, fields = {}) {
    this.#seal();
    return this.#inTime(this.#enqueue({ op, ...fields }, op === "observe_many" ? clock() : undefined));
  }

  async close() {
    try {
      await this.flush();
      if (this.#producer) await this.#exchange({ op: "unregister", retired: this.#producer }, Date.now() + 200).catch(() => {});
    } finally {
      this.#closed = true;
      this.#socket.close();
    }
  }

  #seal() {
    const { stream, values, time, observed } = this.#batch;
    if (!values.length) return;
    this.#batch = { stream: [], values: [], bytes: 0 };
    const settle = ({ refused: [group] }) => {
      const [position] = group?.positions ?? [];
      if (group) throw new ConjugatedError("refused", `stream '${stream[position]}' ${group.reason}; got ${JSON.stringify(values[position])}`);
    };
    const sent = this.#enqueue({ op: "observe_many", stream, values, time }, observed);
    const settled = sent.then(settle).catch((error) => this.#errors.length || this.#errors.push(error));
    this.#changes = settled.then(() => (this.#held -= values.length));
  }

  #drain() {
    this.#seal();
    return this.#inTime(this.#changes);
  }

  async #inTime(promise) {
    let timer;
    const late = new ConjugatedError("unavailable", `the daemon at ${this.endpoint} did not answer in time; the data is still queued`);
    const timeout = new Promise((_, reject) => (timer = setTimeout(reject, 1000 * this.timeout, late)));
    return Promise.race([promise, timeout]).finally(() => clearTimeout(timer));
  }

  // For a batch, `observed` is when it was observed, on `clock`.
  #enqueue(request, observed) {
    const result = this.#changes.then(() => this.#applyOnce(request, observed));
    this.#changes = result.catch(() => {});
    return result;
  }

  async #applyOnce(request, observed) {
    for (;;) {
      this.#producer ??= resultOf((await this.#exchange({ op: "register" })).reply);
      const sequence = ++this.#sequence;
      const numbered = { ...request, producer: this.#producer, sequence, floor: sequence };
      const { reply, unanswered } = await this.#exchange(numbered, Infinity, observed);
      if (reply.error?.code !== "unknown_producer") return resultOf(reply);
      this.#producer = null;
      if (unanswered) throw new ConjugatedError("uncertain", "the daemon forgot this producer, so a batch counted once or not at all");
    }
  }

  // Sends the request until a final reply comes. Also gives how many copies got no reply.
  async #exchange(request, deadline = Infinity, observed = undefined) {
    const id = ++this.#lastId;
    let unanswered = 0;
    try {
      for (let backoff = SILENCE_MS; !this.#closed && Date.now() < deadline; ) {
        if (!this.#socket.writable) {
          await sleep(20);
          continue;
        }
        // The daemon dates a batch by its age, so each copy has its own.
        const age = observed === undefined ? undefined : Math.max(clock() - observed, 0);
        const message = encode({ age, ...request, id }, { ignoreUndefined: true });
        let timer;
        const answer = new Promise((resolve) => {
          this.#waiting.set(id, resolve);
          timer = setTimeout(resolve, Math.min(backoff, deadline - Date.now()));
        });
        this.#socket.send(message).catch(() => {}); // As if it were lost on the way.
        const reply = await answer.finally(() => clearTimeout(timer));
        if (!reply) [unanswered, backoff] = [unanswered + 1, Math.min(2 * backoff, 30000)];
        else if (reply.error?.code === "unavailable") unanswered += await sleep(250, reply.error.maybe_applied ? 1 : 0);
        else return { reply, unanswered };
      }
    } finally {
      this.#waiting.delete(id);
    }
    throw new ConjugatedError("unavailable", `the daemon at ${this.endpoint} did not answer in time`);
  }

  async #receive() {
    for await (const [frame] of this.#socket) {
      const reply = decode(frame);
      this.#waiting.get(reply.id)?.(reply);
    }
  }
}

function resultOf(reply) {
  if (!reply.ok) throw new ConjugatedError(reply.error.code, reply.error.message);
  return reply.result;
}
