-- Limits and pauses, format 1. A key is the executor's id and a digest of its provider, model and URL.
PRAGMA journal_mode = WAL;
CREATE TABLE exclusions_format (version INTEGER NOT NULL);
INSERT INTO exclusions_format VALUES (1);
CREATE TABLE exclusions (key TEXT NOT NULL, kind TEXT NOT NULL, reason TEXT NOT NULL, until REAL, PRIMARY KEY (key, kind));
INSERT INTO exclusions VALUES ('claude@545e69126665dd40', 'limit', 'usage limit: the credit is spent', 4102444800.0);
INSERT INTO exclusions VALUES ('qwen@7ce9150524ee4f01', 'pause', 'new driver', NULL);
INSERT INTO exclusions VALUES ('old@7ce9150524ee4f01', 'limit', 'rate limit', 1000000000.0);
