CREATE TABLE roster_spending_format (version INTEGER NOT NULL);
INSERT INTO roster_spending_format VALUES (1);
CREATE TABLE roster_spending (
    day TEXT, tenant TEXT, executor TEXT, role TEXT,
    calls INTEGER NOT NULL, input_tokens INTEGER NOT NULL, output_tokens INTEGER NOT NULL,
    cached_tokens INTEGER NOT NULL, nanodollars INTEGER NOT NULL, unpriced INTEGER NOT NULL,
    estimated INTEGER NOT NULL, presumed INTEGER NOT NULL,
    PRIMARY KEY (tenant, day, executor, role));
INSERT INTO roster_spending VALUES ('2031-03-09', 'acme', 'a', 'chat', 4, 280, 120, 80, 750000000, 1, 2, 300000000);
CREATE TABLE roster_in_flight (
    tenant TEXT, origin TEXT, tokens INTEGER NOT NULL, nanodollars INTEGER NOT NULL, posted REAL NOT NULL,
    PRIMARY KEY (tenant, origin));
INSERT INTO roster_in_flight VALUES ('acme', '4711.9f2c01ab', 100, 250000000, 1000000000.0);
CREATE TABLE roster_spending_marks (period TEXT, name TEXT, PRIMARY KEY (period, name));
INSERT INTO roster_spending_marks VALUES ('2031-03', '80% of None or 1.25 by acme');
