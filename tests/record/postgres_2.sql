-- A ledger as format 2 in PostgreSQL wrote it. It must open in every later release, so it never changes.
CREATE TABLE public.aliases (
    shown_id text NOT NULL,
    real_id text NOT NULL,
    "time" text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE public.hours (
    hour text NOT NULL COLLATE pg_catalog."C",
    outcome text NOT NULL,
    cause text NOT NULL,
    would text NOT NULL,
    model text NOT NULL,
    client text NOT NULL,
    label text NOT NULL,
    turns integer NOT NULL,
    first_position bigint NOT NULL,
    last_position bigint NOT NULL
);
CREATE TABLE public.terms (
    kind text NOT NULL,
    term text NOT NULL,
    turn_id text NOT NULL,
    "time" text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE public.totals (
    hour text NOT NULL COLLATE pg_catalog."C",
    outcome text NOT NULL,
    cause text NOT NULL,
    would text NOT NULL,
    model text NOT NULL,
    client text NOT NULL,
    label text NOT NULL,
    upstream text NOT NULL,
    drill integer NOT NULL,
    turns integer NOT NULL,
    extra_input bigint NOT NULL,
    extra_output bigint NOT NULL,
    unmetered bigint NOT NULL,
    extra_ms bigint NOT NULL,
    first_position bigint NOT NULL,
    last_position bigint NOT NULL
);
CREATE TABLE public.turnguard_format (
    version integer NOT NULL
);
CREATE TABLE public.turns (
    "position" bigint NOT NULL,
    id text NOT NULL,
    "time" text NOT NULL COLLATE pg_catalog."C",
    outcome text NOT NULL,
    record text NOT NULL,
    cause text,
    would text,
    model text,
    client text,
    label text,
    session text,
    trace_id text,
    response_id text,
    upstream_response_id text,
    upstream_request_id text,
    upstream text,
    drill integer DEFAULT 0 NOT NULL,
    extra_input integer DEFAULT 0 NOT NULL,
    extra_output integer DEFAULT 0 NOT NULL,
    unmetered integer DEFAULT 0 NOT NULL,
    extra_ms integer DEFAULT 0 NOT NULL
);
ALTER TABLE public.turns ALTER COLUMN "position" ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.turns_position_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
INSERT INTO public.aliases VALUES ('resp_9eef122c5422', 'resp_19e79c8d0bf7', '2026-12-29T23:17:30.767Z');
INSERT INTO public.hours VALUES ('2026-12-29T23', 'repaired', 'damaged_request', '', 'gpt-5.4', 'python-httpx/0.29.0', 'café', 1, 7, 7);
INSERT INTO public.terms VALUES ('lost', 'save_note', 'turn_6b343f8aa3ff0cd89943', '2026-12-29T23:17:30.782Z');
INSERT INTO public.terms VALUES ('lost', 'save_note', 'turn_6b343f8a81746ec0933e', '2026-12-29T23:17:30.855Z');
INSERT INTO public.totals VALUES ('2026-12-29T23', 'failed', 'key_refused', '', 'gpt-5.4', 'python-httpx/0.29.0', 'café', '', 0, 1, 0, 0, 0, 0, 5, 5);
INSERT INTO public.totals VALUES ('2026-12-29T23', 'ok', '', '', 'gpt-5.4', 'python-httpx/0.29.0', 'café', '', 0, 1, 0, 0, 0, 0, 1, 1);
INSERT INTO public.totals VALUES ('2026-12-29T23', 'failed', 'rate_limit', '', 'gpt-5.4', 'python-httpx/0.29.0', 'café', '', 0, 1, 0, 0, 0, 0, 4, 4);
INSERT INTO public.totals VALUES ('2026-12-29T23', 'saved', 'stream_cut', '', 'gpt-5.4', 'python-httpx/0.29.0', 'café', '', 0, 1, 0, 0, 1, 0, 2, 2);
INSERT INTO public.totals VALUES ('2026-12-29T23', 'lost', 'max_output_tokens', '', 'gpt-5.4', 'python-httpx/0.29.0', 'café', '', 0, 1, 0, 0, 0, 0, 3, 3);
INSERT INTO public.totals VALUES ('2026-12-29T23', 'repaired', 'damaged_request', '', 'gpt-5.4', 'python-httpx/0.29.0', 'café', '', 0, 1, 0, 0, 0, 0, 7, 7);
INSERT INTO public.totals VALUES ('2026-12-29T23', 'lost', 'scaffolding_leak', '', 'gpt-5.4', 'python-httpx/0.29.0', 'café', '', 0, 1, 0, 0, 1, 0, 6, 6);
INSERT INTO public.turnguard_format VALUES (2);
INSERT INTO public.turns OVERRIDING SYSTEM VALUE VALUES (1, 'turn_6b343f8ae7b3ecf1ddfe', '2026-12-29T23:17:30.523Z', 'ok', '{"id":"turn_6b343f8ae7b3ecf1ddfe","time":"2026-12-29T23:17:30.523Z","model":"gpt-5.4","client":"python-httpx/0.29.0","label":"café","session":"s1","trace_id":null,"mode":"guard","transport":"http","stream":true,"status":200,"response_id":"resp_1fe6ddfaa4a2","upstream_response_id":null,"upstream_request_id":null,"finish_reason":"stop","outcome":"ok","output_released":true,"error_code":null,"error_param":null,"attempts":1,"upstream_requests":1,"retried":[],"not_retried":null,"salvaged":false,"would":[],"repairs":{},"dropped_calls":[],"leaked_calls":[],"suspect_calls":[],"retried_calls":[],"repaired_calls":[],"usage":{"input_tokens":20,"output_tokens":9,"total_tokens":29,"input_tokens_details":{"cached_tokens":2},"output_tokens_details":{"reasoning_tokens":1}},"duration_ms":19,"held_ms":0}', NULL, NULL, 'gpt-5.4', 'python-httpx/0.29.0', 'café', 's1', NULL, 'resp_1fe6ddfaa4a2', NULL, NULL, NULL, 0, 0, 0, 0, 0);
INSERT INTO public.turns OVERRIDING SYSTEM VALUE VALUES (3, 'turn_6b343f8aa3ff0cd89943', '2026-12-29T23:17:30.782Z', 'lost', '{"id":"turn_6b343f8aa3ff0cd89943","time":"2026-12-29T23:17:30.782Z","model":"gpt-5.4","client":"python-httpx/0.29.0","label":"café","session":"s1","trace_id":null,"mode":"guard","transport":"http","stream":true,"status":200,"response_id":"resp_65934d4339af","upstream_response_id":null,"upstream_request_id":null,"finish_reason":"max_output_tokens","outcome":"lost","output_released":true,"error_code":null,"error_param":null,"attempts":1,"upstream_requests":1,"retried":[],"not_retried":"lasting","salvaged":false,"would":[],"repairs":{},"dropped_calls":["save_note"],"leaked_calls":[],"suspect_calls":[],"retried_calls":[],"repaired_calls":[],"usage":{"input_tokens":20,"output_tokens":9,"total_tokens":29,"input_tokens_details":{"cached_tokens":2},"output_tokens_details":{"reasoning_tokens":1}},"duration_ms":5,"held_ms":1}', 'max_output_tokens', NULL, 'gpt-5.4', 'python-httpx/0.29.0', 'café', 's1', NULL, 'resp_65934d4339af', NULL, NULL, NULL, 0, 0, 0, 0, 0);
INSERT INTO public.turns OVERRIDING SYSTEM VALUE VALUES (4, 'turn_6b343f8a8d45dc198a6c', '2026-12-29T23:17:30.805Z', 'failed', '{"id":"turn_6b343f8a8d45dc198a6c","time":"2026-12-29T23:17:30.805Z","model":"gpt-5.4","client":"python-httpx/0.29.0","label":"café","session":"s1","trace_id":null,"mode":"guard","transport":"http","stream":true,"status":429,"response_id":null,"upstream_response_id":null,"upstream_request_id":null,"finish_reason":"upstream_error","outcome":"failed","output_released":false,"error_code":"rate_limit_exceeded","error_param":null,"attempts":1,"upstream_requests":1,"retried":[],"not_retried":"lasting","salvaged":false,"would":[],"repairs":{},"dropped_calls":[],"leaked_calls":[],"suspect_calls":[],"retried_calls":[],"repaired_calls":[],"usage":null,"duration_ms":27,"held_ms":0}', 'rate_limit', NULL, 'gpt-5.4', 'python-httpx/0.29.0', 'café', 's1', NULL, NULL, NULL, NULL, NULL, 0, 0, 0, 0, 0);
INSERT INTO public.turns OVERRIDING SYSTEM VALUE VALUES (5, 'turn_6b343f8a74dd9c911626', '2026-12-29T23:17:30.839Z', 'failed', '{"id":"turn_6b343f8a74dd9c911626","time":"2026-12-29T23:17:30.839Z","model":"gpt-5.4","client":"python-httpx/0.29.0","label":"café","session":"s1","trace_id":null,"mode":"guard","transport":"http","stream":true,"status":401,"response_id":null,"upstream_response_id":null,"upstream_request_id":null,"finish_reason":"upstream_error","outcome":"failed","output_released":false,"error_code":"invalid_api_key","error_param":null,"attempts":1,"upstream_requests":1,"retried":[],"not_retried":"lasting","salvaged":false,"would":[],"repairs":{},"dropped_calls":[],"leaked_calls":[],"suspect_calls":[],"retried_calls":[],"repaired_calls":[],"usage":null,"duration_ms":11,"held_ms":0}', 'key_refused', NULL, 'gpt-5.4', 'python-httpx/0.29.0', 'café', 's1', NULL, NULL, NULL, NULL, NULL, 0, 0, 0, 0, 0);
INSERT INTO public.turns OVERRIDING SYSTEM VALUE VALUES (7, 'turn_6b343f8a7d79c1c56d4f', '2026-12-29T23:17:30.904Z', 'repaired', '{"id":"turn_6b343f8a7d79c1c56d4f","time":"2026-12-29T23:17:30.904Z","model":"gpt-5.4","client":"python-httpx/0.29.0","label":"café","session":"s1","trace_id":null,"mode":"guard","transport":"http","stream":true,"status":200,"response_id":"resp_16f73d580956","upstream_response_id":null,"upstream_request_id":null,"finish_reason":"stop","outcome":"repaired","output_released":true,"error_code":null,"error_param":null,"attempts":1,"upstream_requests":1,"retried":[],"not_retried":null,"salvaged":false,"would":[],"repairs":{"orphan_call":1},"dropped_calls":[],"leaked_calls":[],"suspect_calls":[],"retried_calls":[],"repaired_calls":["save_note"],"usage":{"input_tokens":20,"output_tokens":9,"total_tokens":29,"input_tokens_details":{"cached_tokens":2},"output_tokens_details":{"reasoning_tokens":1}},"duration_ms":9,"held_ms":0}', 'damaged_request', NULL, 'gpt-5.4', 'python-httpx/0.29.0', 'café', 's1', NULL, 'resp_16f73d580956', NULL, NULL, NULL, 0, 0, 0, 0, 0);
INSERT INTO public.turns OVERRIDING SYSTEM VALUE VALUES (2, 'turn_6b343f8aeceb075363df', '2026-12-29T23:17:30.558Z', 'saved', '{"id":"turn_6b343f8aeceb075363df","time":"2026-12-29T23:17:30.558Z","model":"gpt-5.4","client":"python-httpx/0.29.0","label":"café","session":"s1","trace_id":null,"mode":"guard","transport":"http","stream":true,"status":200,"response_id":"resp_9eef122c5422","upstream_response_id":"resp_19e79c8d0bf7","upstream_request_id":null,"finish_reason":"tool_calls","outcome":"saved","output_released":true,"error_code":null,"error_param":null,"attempts":2,"upstream_requests":2,"retried":["stream_cut"],"not_retried":null,"salvaged":false,"would":[],"repairs":{},"dropped_calls":[],"leaked_calls":[],"suspect_calls":[],"retried_calls":["save_note"],"repaired_calls":[],"usage":{"input_tokens":20,"output_tokens":9,"total_tokens":29,"input_tokens_details":{"cached_tokens":2},"output_tokens_details":{"reasoning_tokens":1}},"duration_ms":222,"held_ms":213}', 'stream_cut', NULL, 'gpt-5.4', 'python-httpx/0.29.0', 'café', 's1', NULL, 'resp_9eef122c5422', 'resp_19e79c8d0bf7', NULL, NULL, 0, 0, 0, 1, 0);
INSERT INTO public.turns OVERRIDING SYSTEM VALUE VALUES (6, 'turn_6b343f8a81746ec0933e', '2026-12-29T23:17:30.855Z', 'lost', '{"id":"turn_6b343f8a81746ec0933e","time":"2026-12-29T23:17:30.855Z","model":"gpt-5.4","client":"python-httpx/0.29.0","label":"café","session":"s1","trace_id":null,"mode":"guard","transport":"http","stream":true,"status":200,"response_id":"resp_359453d3f88f","upstream_response_id":null,"upstream_request_id":null,"finish_reason":"scaffolding_leak","outcome":"lost","output_released":false,"error_code":"server_error","error_param":null,"attempts":2,"upstream_requests":2,"retried":["scaffolding_leak"],"not_retried":"budget","salvaged":false,"would":[],"repairs":{},"dropped_calls":[],"leaked_calls":["save_note"],"suspect_calls":[],"retried_calls":[],"repaired_calls":[],"usage":null,"duration_ms":18,"held_ms":0}', 'scaffolding_leak', NULL, 'gpt-5.4', 'python-httpx/0.29.0', 'café', 's1', NULL, 'resp_359453d3f88f', NULL, NULL, NULL, 0, 0, 0, 1, 0);
SELECT pg_catalog.setval('public.turns_position_seq', 7, true);
ALTER TABLE ONLY public.aliases
    ADD CONSTRAINT aliases_pkey PRIMARY KEY (shown_id);
ALTER TABLE ONLY public.hours
    ADD CONSTRAINT hours_pkey PRIMARY KEY (hour, outcome, cause, would, model, client, label);
ALTER TABLE ONLY public.terms
    ADD CONSTRAINT terms_pkey PRIMARY KEY (kind, term, turn_id);
ALTER TABLE ONLY public.totals
    ADD CONSTRAINT totals_pkey PRIMARY KEY (hour, outcome, cause, would, model, client, label, upstream, drill);
ALTER TABLE ONLY public.turns
    ADD CONSTRAINT turns_id_key UNIQUE (id);
ALTER TABLE ONLY public.turns
    ADD CONSTRAINT turns_pkey PRIMARY KEY ("position");
CREATE INDEX aliases_time_idx ON public.aliases USING btree ("time");
CREATE INDEX hours_last_position_idx ON public.hours USING btree (last_position);
CREATE INDEX terms_time_idx ON public.terms USING btree ("time");
CREATE INDEX totals_last_position_idx ON public.totals USING btree (last_position);
CREATE INDEX turns_label_position_idx ON public.turns USING btree (label, "position") WHERE (label IS NOT NULL);
CREATE INDEX turns_model_position_idx ON public.turns USING btree (model, "position") WHERE (model IS NOT NULL);
CREATE INDEX turns_position_outcome_cause_would_idx ON public.turns USING btree ("position", outcome, cause, would) WHERE (cause IS NOT NULL);
CREATE INDEX turns_response_id_position_idx ON public.turns USING btree (response_id, "position") WHERE (response_id IS NOT NULL);
CREATE INDEX turns_session_position_idx ON public.turns USING btree (session, "position") WHERE (session IS NOT NULL);
CREATE INDEX turns_time_idx ON public.turns USING btree ("time");
CREATE INDEX turns_trace_id_position_idx ON public.turns USING btree (trace_id, "position") WHERE (trace_id IS NOT NULL);
CREATE INDEX turns_upstream_request_id_position_idx ON public.turns USING btree (upstream_request_id, "position") WHERE (upstream_request_id IS NOT NULL);
CREATE INDEX turns_upstream_response_id_position_idx ON public.turns USING btree (upstream_response_id, "position") WHERE (upstream_response_id IS NOT NULL);
