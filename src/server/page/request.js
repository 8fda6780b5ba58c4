// A turn is { question, reply }. A question is { text, attachments }, or { results } for the calls of the reply before.

function requestFor(settings, earlierTurns, question) {
  const questions = [...earlierTurns.map((turn) => turn.question), question];
  const messages = settings.system.trim() ? [{ role: "system", content: settings.system }] : [];
  questions.forEach((asked, index) => {
    if (index > 0) messages.push(replyMessage(earlierTurns[index - 1].reply, Boolean(asked.results)));
    messages.push(...(asked.results?.map(resultMessage) ?? [{ role: "user", content: contentOf(asked) }]));
  });
  return {
    model: settings.model,
    messages,
    temperature: settings.temperature === "" ? undefined : Number(settings.temperature),
    tools: settings.tools.trim() ? parseTools(settings.tools) : undefined,
    return_drafted: true,
    logprobs: true, // For each token's bytes.
  };
}

// Chat templates may refuse a call that has no result.
function replyMessage({ content, reasoning, calls }, isAnswered) {
  const message = { role: "assistant", content: content.text };
  if (!isAnswered) return message;
  const tool_calls = calls.map(({ id, ...call }) => ({ id, type: "function", function: call }));
  return { ...message, tool_calls, reasoning: reasoning.text || undefined };
}

function resultMessage({ id, text }) {
  return { role: "tool", tool_call_id: id, content: text };
}

function contentOf({ text, attachments }) {
  const whole = [...attachments.filter(({ url }) => !url).map(quoteFile), text].filter(Boolean).join("\n\n");
  const images = attachments.filter(({ url }) => url).map(({ url }) => ({ type: "image_url", image_url: { url } }));
  return images.length === 0 ? whole : [...images, { type: "text", text: whole }];
}

function quoteFile({ name, text }) {
  const longest = (text.match(/`+/g) ?? []).reduce((most, run) => Math.max(most, run.length), 2);
  const fence = "`".repeat(longest + 1);
  return `${name}:\n${fence}\n${text.replace(/\n$/, "")}\n${fence}`;
}

function parseTools(text) {
  try {
    return JSON.parse(text);
  } catch (error) {
    throw new Error(`The tools in Settings are not JSON: ${error.message}`);
  }
}
