BEGIN TRANSACTION;
CREATE TABLE roster_feed (version INTEGER NOT NULL);
INSERT INTO "roster_feed" VALUES(1);
CREATE TABLE roster_feed_claims (
        name TEXT, position INTEGER, member TEXT NOT NULL, generation INTEGER NOT NULL,
        length INTEGER NOT NULL, acked INTEGER NOT NULL, gap_series TEXT, gap_events TEXT,
        PRIMARY KEY (name, position)) WITHOUT ROWID;
INSERT INTO "roster_feed_claims" VALUES('billing',2,'cbdbe84739790c58',0,2,1,NULL,NULL);
CREATE TABLE roster_feed_log (
        position INTEGER PRIMARY KEY, time REAL NOT NULL, size_before INTEGER NOT NULL, origin TEXT NOT NULL,
        series TEXT NOT NULL, first INTEGER NOT NULL, length INTEGER NOT NULL, events TEXT NOT NULL);
INSERT INTO "roster_feed_log" VALUES(2,1.79851925999376559264e+09,0,'9069.4dcca1cfe1ca454b','9069.4dcca1cfe1ca454b',1,2,'[{"type":"call.finished","seq":1,"time":1798519259.9919865,"executor":"claude","model":null,"role":null,"label":null,"purpose":null,"attempt":1,"seconds":0.0,"first_token":null,"input_tokens":12,"output_tokens":3,"cached_tokens":0,"cost":0.25,"outcome":"ok","cache_write_tokens":0,"estimated":false,"provider":null,"tenant":"acme","lease":null,"independent":null},{"type":"backup.done","seq":2,"time":1798519259.9930573,"files":3}]');
INSERT INTO "roster_feed_log" VALUES(3,1.79851926001933598523e+09,631,'9069.719a6fa1392ae3bb','9069.719a6fa1392ae3bb',1,1,'[{"type":"backup.done","seq":1,"time":1798519260.018884,"files":4}]');
CREATE TABLE roster_feed_members (
        id TEXT PRIMARY KEY, name TEXT NOT NULL, joined REAL NOT NULL, seen REAL NOT NULL,
        due REAL NOT NULL);
CREATE TABLE roster_feed_names (name TEXT PRIMARY KEY, cursor INTEGER NOT NULL);
INSERT INTO "roster_feed_names" VALUES('billing',2);
CREATE TABLE roster_feed_origins (
        origin TEXT PRIMARY KEY, written INTEGER NOT NULL, alive INTEGER NOT NULL, due REAL NOT NULL);
INSERT INTO "roster_feed_origins" VALUES('9069.4dcca1cfe1ca454b',2,0,1.79851931999382019041e+09);
INSERT INTO "roster_feed_origins" VALUES('9069.719a6fa1392ae3bb',1,0,1.79851932001938819884e+09);
CREATE TABLE roster_feed_state (
        id TEXT NOT NULL, newest INTEGER NOT NULL, size INTEGER NOT NULL, keep REAL, max_bytes INTEGER);
INSERT INTO "roster_feed_state" VALUES('f3486707cd6bb518',3,898,100000000000000.0,1073741824);
CREATE INDEX roster_feed_origins_due ON roster_feed_origins (due);
COMMIT;
