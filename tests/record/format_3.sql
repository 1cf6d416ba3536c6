-- A ledger as format 3 wrote it. It must open in every later release, so it never changes.
PRAGMA application_id = 1413960260;
PRAGMA user_version = 3;
BEGIN TRANSACTION;
CREATE TABLE aliases (shown_id TEXT PRIMARY KEY, real_id TEXT NOT NULL, time TEXT NOT NULL);
INSERT INTO "aliases" VALUES('resp_shown','resp_real','2026-12-25T09:00:00.000Z');
CREATE TABLE hours (
            hour TEXT, outcome TEXT, cause TEXT, would TEXT, model TEXT, client TEXT, label TEXT,
            turns INTEGER NOT NULL, first_position INTEGER NOT NULL, last_position INTEGER NOT NULL,
            PRIMARY KEY (hour, outcome, cause, would, model, client, label)) WITHOUT ROWID;
INSERT INTO "hours" VALUES('2026-12-25T09','lost','max_output_tokens','','gpt-5.4','','nightly',1,1,1);
CREATE TABLE terms (
            kind TEXT, term TEXT, turn_id TEXT, time TEXT NOT NULL, PRIMARY KEY (kind, term, turn_id)) WITHOUT ROWID;
INSERT INTO "terms" VALUES('lost','save_note','turn_1','2026-12-25T09:00:00.000Z');
CREATE TABLE totals (
            hour TEXT, outcome TEXT, cause TEXT, would TEXT, model TEXT, client TEXT, label TEXT, upstream TEXT,
            drill INTEGER, turns INTEGER NOT NULL, extra_input INTEGER NOT NULL, extra_output INTEGER NOT NULL,
            unmetered INTEGER NOT NULL, extra_ms INTEGER NOT NULL,
            first_position INTEGER NOT NULL, last_position INTEGER NOT NULL,
            PRIMARY KEY (hour, outcome, cause, would, model, client, label, upstream, drill)) WITHOUT ROWID;
INSERT INTO "totals" VALUES('2026-12-25T09','lost','max_output_tokens','','gpt-5.4','','nightly','',0,1,0,0,1,0,1,1);
CREATE TABLE turns (
            position INTEGER PRIMARY KEY AUTOINCREMENT,
            id TEXT NOT NULL UNIQUE,
            time TEXT NOT NULL,
            response_id TEXT,
            outcome TEXT NOT NULL,
            record TEXT NOT NULL, cause TEXT, would TEXT, model TEXT, client TEXT, label TEXT, session TEXT, trace_id TEXT, upstream_response_id TEXT, upstream_request_id TEXT, upstream TEXT, drill INTEGER NOT NULL DEFAULT 0, extra_input INTEGER NOT NULL DEFAULT 0, extra_output INTEGER NOT NULL DEFAULT 0, unmetered INTEGER NOT NULL DEFAULT 0, extra_ms INTEGER NOT NULL DEFAULT 0);
INSERT INTO "turns" VALUES(1,'turn_1','2026-12-25T09:00:00.000Z','resp_shown','lost','{"id":"turn_1","time":"2026-12-25T09:00:00.000Z","model":"gpt-5.4","client":null,"label":"nightly","session":"s1","trace_id":null,"mode":"guard","transport":"http","stream":true,"status":200,"response_id":"resp_shown","upstream_response_id":"resp_real","upstream_request_id":null,"finish_reason":"max_output_tokens","outcome":"lost","output_released":true,"error_code":null,"error_param":null,"attempts":2,"upstream_requests":0,"retried":["stream_cut"],"not_retried":null,"salvaged":false,"would":[],"repairs":{},"dropped_calls":["save_note"],"leaked_calls":[],"suspect_calls":[],"retried_calls":[],"repaired_calls":[],"usage":null,"duration_ms":0,"held_ms":0}','max_output_tokens',NULL,'gpt-5.4',NULL,'nightly','s1',NULL,'resp_real',NULL,NULL,0,0,0,1,0);
CREATE INDEX turns_by_time ON turns (time, outcome);
CREATE INDEX problems ON turns (position, outcome, cause, would) WHERE cause IS NOT NULL;
CREATE INDEX turns_by_model ON turns (model) WHERE model IS NOT NULL;
CREATE INDEX turns_by_label ON turns (label) WHERE label IS NOT NULL;
CREATE INDEX turns_by_session ON turns (session) WHERE session IS NOT NULL;
CREATE INDEX turns_by_trace_id ON turns (trace_id) WHERE trace_id IS NOT NULL;
CREATE INDEX turns_by_response_id ON turns (response_id) WHERE response_id IS NOT NULL;
CREATE INDEX turns_by_upstream_response_id ON turns (upstream_response_id) WHERE upstream_response_id IS NOT NULL;
CREATE INDEX turns_by_upstream_request_id ON turns (upstream_request_id) WHERE upstream_request_id IS NOT NULL;
CREATE INDEX aliases_by_time ON aliases (time);
CREATE INDEX hours_by_position ON hours (last_position);
CREATE INDEX terms_by_time ON terms (time);
CREATE INDEX totals_by_position ON totals (last_position);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('turns',1);
COMMIT;
