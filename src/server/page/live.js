const LIVE_PERIOD_MS = 1000;
const LIVE_SAMPLES = 60;

// The server's figures, read from /metrics while the panel is open.
class LiveView {
  #api;
  #samples = [];
  #polling = null;

  constructor(api) {
    this.#api = api;
    document.addEventListener("visibilitychange", () => this.restart());
  }

  async restart() {
    this.#polling?.abort();
    if ($("live").hidden || document.hidden) return;
    const { signal } = (this.#polling = new AbortController());
    this.#samples = [];
    while (!signal.aborted) {
      try {
        this.#add(parseMetrics(await this.#api.metrics(signal)));
        showAlert("live-error", null);
      } catch (error) {
        if (!signal.aborted) showAlert("live-error", `The metrics could not be read: ${error.message}`);
      }
      await new Promise((resolve) => setTimeout(resolve, LIVE_PERIOD_MS));
    }
  }

  #add(now) {
    const restarted = now.generated < this.#samples.at(-1)?.generated;
    const samples = (this.#samples = [...(restarted ? [] : this.#samples.slice(-LIVE_SAMPLES)), now]);
    const steps = samples.slice(1).map((sample, index) => growth(samples[index], sample));
    const minute = growth(samples[0], now);

    const rates = steps.map((step) => step.generated / step.seconds);
    const peak = Math.max(0, ...rates);
    const requests = `${now.running} running, ${now.waiting} waiting`;
    showTile("throughput", rates.at(-1)?.toFixed(1) ?? "–", `peak ${peak.toFixed(1)}`, rates.map((rate) => rate / peak));
    showTile("cache", percent(now.cache), requests, samples.map((sample) => sample.cache));
    for (const [id, part, whole] of [["hits", "hits", "queries"], ["acceptance", "accepted", "drafted"]]) {
      const share = (counts) => counts[part] / counts[whole];
      showTile(id, percent(share(minute)), `${percent(share(now))} since the start`, steps.map(share));
    }
  }
}

function parseMetrics(text) {
  const valuesOf = (name) => Array.from(text.matchAll(RegExp(`^vllm:${name}(?:\\{.*\\})? (\\S+)$`, "gm")), (match) => +match[1]);
  const sum = (name) => valuesOf(name).reduce((total, value) => total + value, 0);
  return {
    seconds: performance.now() / 1000,
    generated: sum("generation_tokens_total"),
    running: sum("num_requests_running"),
    waiting: sum("num_requests_waiting"),
    cache: sum("kv_cache_usage_perc") / valuesOf("kv_cache_usage_perc").length,
    hits: sum("prefix_cache_hits_total"),
    queries: sum("prefix_cache_queries_total"),
    accepted: sum("spec_decode_num_accepted_tokens_total"),
    drafted: sum("spec_decode_num_draft_tokens_total"),
  };
}

function growth(before, after) {
  return Object.fromEntries(Object.keys(after).map((name) => [name, after[name] - before[name]]));
}

function percent(share) {
  return Number.isFinite(share) ? `${Math.round(100 * share)}%` : "–";
}

// `heights` run from 0 to 1, with the latest on the right. NaN draws no bar.
function showTile(id, value, detail, heights) {
  $(id).querySelector("b").textContent = value;
  $(id).querySelector("small").textContent = detail;
  const bars = heights.map((height, index) => `M${LIVE_SAMPLES - heights.length + index + 0.5} 1v${-(height || 0)}`);
  $(id).querySelector("path").setAttribute("d", bars.join(""));
}
