// The task, done with the OpenAI Node SDK and with the AI SDK. Takes a job as JSON and prints it, filled in.
const [style, library, job] = [process.argv[2], await import(process.argv[3]), JSON.parse(process.argv[4])];
const connection = { baseURL: job.base_url, apiKey: job.key };
const model = "gpt-5.4";

function sdkLoop(respond) {
  const client = new library.OpenAI(connection);
  const tools = [{ type: "function", name: "save_note", parameters: { type: "object" } }];
  let input = job.orphan ? [{ type: "function_call", call_id: "call_lost", name: "save_note", arguments: "{}" }] : [];
  let previous_response_id;
  return async (prompt) => {
    input.push({ role: "user", content: prompt });
    for (;;) {
      const response = await respond(client, { model, tools, input, store: job.store, previous_response_id });
      const output = response?.output ?? [];
      input.push(...output);
      if (job.chained) [input, previous_response_id] = [[], response?.id];
      const calls = output.filter((item) => item.type === "function_call");
      if (!calls.length) return output.flatMap((item) => item.content ?? []).map((part) => part.text).join("");
      for (const call of calls) {
        if (call.name !== "save_note") throw new Error(`There is no tool ${call.name}`);
        input.push({ type: "function_call_output", call_id: call.call_id, output: "saved" });
        job.saved.push(JSON.parse(call.arguments).text);
      }
    }
  };
}

async function create(client, request) {
  let response;
  for await (const event of await client.responses.create({ ...request, stream: true })) {
    if (/^response\.(completed|incomplete|failed)$/.test(event.type)) response = event.response;
  }
  return response;
}

async function aiSdk() {
  const { stepCountIs, streamText, tool } = library;
  const [{ createOpenAI }, { z }] = [await import("@ai-sdk/openai"), await import("zod")];
  const messages = [];
  const save_note = tool({
    inputSchema: z.object({ text: z.string() }),
    execute: ({ text }) => (job.saved.push(text), "saved"),
  });
  return async (prompt) => {
    let failure;
    messages.push({ role: "user", content: prompt });
    const result = streamText({
      model: createOpenAI(connection).responses(model),
      messages,
      tools: { save_note },
      stopWhen: stepCountIs(8),
      // The AI SDK refuses to send an unanswered call, so the orphan is one that upstream holds.
      providerOptions: { openai: { store: job.store, previousResponseId: job.orphan ? "resp_wedged" : undefined } },
      prepareStep: ({ steps, messages }) =>
        job.chained && steps.length
          ? { messages: messages.slice(-1), providerOptions: { openai: { previousResponseId: steps.at(-1).response.id } } }
          : {},
      onError: ({ error }) => (failure = error),
    });
    const text = await result.text;
    if (failure) throw failure;
    messages.push(...(await result.responseMessages));
    return text;
  };
}

const send = await {
  create: () => sdkLoop(create),
  stream: () => sdkLoop((client, request) => client.responses.stream(request).finalResponse()),
  ai: aiSdk,
}[style]();
for (const prompt of job.prompts) {
  const reply = await send(prompt).then((answer) => ({ answer }), (error) => ({ error: String(error?.message ?? error) }));
  job.replies.push({ ...reply, saved: job.saved.length });
}
console.log(JSON.stringify(job));
