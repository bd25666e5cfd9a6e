CREATE TABLE planlimit_schema (version integer NOT NULL, format integer NOT NULL DEFAULT 2);
CREATE TABLE planlimit_state (
	limiter text COLLATE "C" NOT NULL,
	account text COLLATE "C" NOT NULL,
	part    text COLLATE "C" NOT NULL,
	state   text NOT NULL,
	expires bigint NOT NULL,
	PRIMARY KEY (limiter, account, part)
) WITH (fillfactor = 70);
CREATE INDEX planlimit_state_expires ON planlimit_state (expires);
CREATE VIEW planlimit_usage WITH (security_invoker) AS
SELECT limiter, account, f[2] AS limit_name, f[3] AS key_digest,
	to_timestamp(f[4]::bigint) AT TIME ZONE 'UTC' AS period_start,
	to_timestamp(f[5]::bigint) AT TIME ZONE 'UTC' AS period_end, f[7]::bigint AS used, f[8]::bigint AS overage,
	substr(part, strpos(part || ' ', ' ') + 1) AS label, coalesce(f[12]::bigint, 0) AS granted,
	nullif(nullif(f[11]::bigint, -1), 9223372036854775807) AS included
FROM planlimit_state, unnest(string_to_array(replace(state, ';r =', ' '), ';')) AS counter, string_to_array(counter, ' ') AS f
WHERE f[1] = 'q' AND limiter NOT LIKE 'shadow:%';
