-- A ledger as format 1 wrote it. It must open in every later release, so it never changes.
PRAGMA application_id = 1413960260;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE aliases (shown_id TEXT PRIMARY KEY, real_id TEXT NOT NULL, time TEXT NOT NULL);
INSERT INTO "aliases" VALUES('resp_shown','resp_real','2026-12-25T09:00:00.000Z');
CREATE TABLE turns (
            position INTEGER PRIMARY KEY AUTOINCREMENT,
            id TEXT NOT NULL UNIQUE,
            time TEXT NOT NULL,
            response_id TEXT,
            outcome TEXT NOT NULL,
            record TEXT NOT NULL);
INSERT INTO "turns" VALUES(1,'turn_1','2026-12-25T09:00:00.000Z','resp_shown','lost','{"id":"turn_1","time":"2026-12-25T09:00:00.000Z","model":"gpt-5.4","client":null,"stream":true,"status":200,"response_id":"resp_shown","upstream_response_id":"resp_real","upstream_request_id":null,"finish_reason":"max_output_tokens","error_code":null,"attempts":2,"retried":["stream_cut"],"repairs":{},"dropped_calls":["save_note"],"suspect_calls":[],"retried_calls":[],"repaired_calls":[],"usage":null,"duration_ms":0,"held_ms":0}');
CREATE INDEX turns_by_time ON turns (time, outcome);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('turns',1);
COMMIT;
