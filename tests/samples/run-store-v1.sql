BEGIN TRANSACTION;
CREATE TABLE run_answers (run TEXT, id TEXT, body TEXT NOT NULL, PRIMARY KEY (run, id));
INSERT INTO "run_answers" VALUES('r1','q1','{"granted":true,"text":"","nonce":"1d681fa3579a45be87f18d26308a642a"}');
CREATE TABLE run_events (run TEXT, number INTEGER, body TEXT NOT NULL, PRIMARY KEY (run, number));
INSERT INTO "run_events" VALUES('r1',1,'{"seq":1,"type":"start","id":"r1-1"}');
INSERT INTO "run_events" VALUES('r1',2,'{"seq":2,"type":"step_start"}');
INSERT INTO "run_events" VALUES('r1',3,'{"seq":3,"type":"text_start","id":"part-3"}');
INSERT INTO "run_events" VALUES('r1',4,'{"seq":4,"type":"text_delta","id":"part-3","text":"Building "}');
INSERT INTO "run_events" VALUES('r1',5,'{"seq":5,"type":"text_delta","id":"part-3","text":"first. "}');
INSERT INTO "run_events" VALUES('r1',6,'{"seq":6,"type":"text_end","id":"part-3"}');
INSERT INTO "run_events" VALUES('r1',7,'{"seq":7,"type":"tool_input","id":"deploy","name":"gated","text":"{\"name\": \"deploy\", \"seconds\": 0}"}');
INSERT INTO "run_events" VALUES('r1',8,'{"seq":8,"type":"tool_input","id":"build","name":"work","text":"{\"name\": \"build\", \"seconds\": 0}"}');
INSERT INTO "run_events" VALUES('r1',9,'{"seq":9,"type":"step_end"}');
INSERT INTO "run_events" VALUES('r1',10,'{"seq":10,"type":"approval_request","id":"deploy","name":"gated","text":"Run gated?","pending_id":"q1"}');
INSERT INTO "run_events" VALUES('r1',11,'{"seq":11,"type":"tool_result","id":"build","name":"work","text":"build done"}');
INSERT INTO "run_events" VALUES('r1',12,'{"seq":12,"type":"pause","text":"awaiting_approval"}');
CREATE TABLE run_format (version INTEGER NOT NULL);
INSERT INTO "run_format" VALUES(1);
CREATE TABLE run_messages (run TEXT, number INTEGER, body TEXT NOT NULL, PRIMARY KEY (run, number));
INSERT INTO "run_messages" VALUES('r1',1,'{"role":"user","text":"Ship the release"}');
INSERT INTO "run_messages" VALUES('r1',2,'{"role":"assistant","text":"Building first. ","tool_calls":[{"id":"deploy","name":"gated","arguments":"{\"name\": \"deploy\", \"seconds\": 0}"},{"id":"build","name":"work","arguments":"{\"name\": \"build\", \"seconds\": 0}"}]}');
INSERT INTO "run_messages" VALUES('r1',3,'{"role":"tool","text":"build done","tool_call_id":"build"}');
CREATE TABLE runs (
        id TEXT PRIMARY KEY, revision INTEGER NOT NULL, worker TEXT, expires REAL NOT NULL, saved_by TEXT,
        head TEXT NOT NULL);
INSERT INTO "runs" VALUES('r1',5,NULL,0.0,'3d2040cadc9e462d9f7f400abe0ed828','{"version":1,"id":"r1","key":"2622f427a1f940d991f9c207811810ae","status":"awaiting_approval","outcome":null,"error":null,"updated":1798188312.2264233,"scope":{"version":1,"label":"release","purpose":null,"prefer":null,"effort":null,"phase":null,"authors":["claude"],"path":[],"completed":[],"cursor":null,"data":{},"policy":null,"settings":{},"budgets":[]},"holders":{},"executor":null,"spent":{"input_tokens":40,"output_tokens":12,"cached_tokens":0,"cost":null},"length":3,"seq":12,"streaming":true,"turns":1,"attempt":null,"calls":{"deploy":{"cleared":false,"started":false,"answer":null}},"asked":1,"pending":[{"id":"q1","kind":"approval","question":"Run gated?","tool":"gated","arguments":"{\"name\": \"deploy\", \"seconds\": 0}","call_id":"deploy"}],"failures":0,"cuts":0,"crashes":0}');
COMMIT;
