-- The values that a table of pgknn's own refuses: numbers and dates that cannot be measured, those that break the
-- rule of their feature's kind, and text that is too long.

-- SQL for whether a value of the row `r` would break prediction, or null if none could.
CREATE OR REPLACE FUNCTION knn._unusable_test(col jsonb) RETURNS text LANGUAGE sql STABLE PARALLEL SAFE
RETURN format(CASE WHEN col ->> 'sql_type' = 'double precision' THEN 'abs(%s) > float8 ''@max_magnitude@'''  -- plans quicker
                   WHEN col ->> 'type' = 'float' THEN 'knn._is_unusable(%s)'
                   WHEN col ->> 'type' IN ('date', 'timestamp', 'timestamptz') THEN 'NOT isfinite(%s)' END, knn._field(col));

-- SQL for a value of the row `r` as the text that an export holds. An array is JSON there.
CREATE OR REPLACE FUNCTION knn._exported_text(col jsonb) RETURNS text LANGUAGE sql STABLE PARALLEL SAFE
RETURN format(CASE WHEN starts_with(col ->> 'base_type', '_') THEN 'to_jsonb(%s)::text' ELSE '%s::text' END, knn._field(col));

-- SQL for whether a value, as the text that an export holds, has more than so many bytes. Text has its length in its
-- header. Other types must be spelled out, unless they are stored in too few bytes to come to that, however compressed.
CREATE OR REPLACE FUNCTION knn._length_test(col jsonb, most int) RETURNS text LANGUAGE sql STABLE PARALLEL SAFE
RETURN format(CASE WHEN col ->> 'base_type' IN ('text', 'varchar') THEN 'octet_length(%s) > %s'
                   ELSE '(pg_column_size(%1$s) > %2$s / 4000 AND octet_length(%3$s) > %2$s)' END,
              knn._field(col), most, knn._exported_text(col));

-- SQL for whether the row `r` has a value that cannot be measured or is too long, and the WHEN clauses that tell which.
CREATE OR REPLACE FUNCTION knn._bad_value_sql(description jsonb, OUT tests text, OUT bad_values text) LANGUAGE plpgsql STABLE AS $$
DECLARE
    used jsonb := (description -> 'features') || (description -> 'target');
    keys jsonb := jsonb_build_array(description -> 'id', description -> 'partition_by');
BEGIN
    SELECT string_agg(test, ' OR '),
           string_agg(format('WHEN %s THEN ARRAY[%L, %s, %L, %L]', test, col ->> 'name', knn._exported_text(col), most, rule), ' ')
    INTO tests, bad_values
    FROM jsonb_array_elements(description -> 'columns') col,
        CAST(CASE WHEN col ? 'parameters' AND used ? (col ->> 'name') AND col ->> 'base_type' <> 'time' THEN knn._value_rule(col) END AS text) rule,
        CAST(CASE WHEN col ->> 'type' = 'text' AND rule IS NULL THEN CASE WHEN keys ? (col ->> 'name') THEN @max_id_bytes@ ELSE @max_cell_bytes@ END END AS int) most,
        coalesce(CASE WHEN most IS NOT NULL THEN knn._length_test(col, most)
                      WHEN rule IS NOT NULL THEN concat_ws(' OR ', knn._unusable_test(col), knn._broken_rule_test(col, knn._field(col)))
                      WHEN used ? (col ->> 'name') THEN knn._unusable_test(col) END) test
    WHERE test IS NOT NULL;
END $$;

-- SQL for the first such value in `source`, as {id, column, value, limit in bytes, rule}.
CREATE OR REPLACE FUNCTION knn._bad_value_query(description jsonb, source text) RETURNS text LANGUAGE sql STABLE
RETURN (SELECT CASE WHEN tests IS NULL THEN 'SELECT NULL::text[]'
                    ELSE format('SELECT %s::text || CASE %s END FROM %s r WHERE %s LIMIT 1',
                                knn._field(knn._column_in_role(description, 'id')), bad_values, source, tests) END
        FROM knn._bad_value_sql(description));

-- Raises for what that query found. Being strict, it does nothing for null.
CREATE OR REPLACE FUNCTION knn._raise_bad_value(dataset text, bad_value text[]) RETURNS void LANGUAGE plpgsql IMMUTABLE STRICT AS $$
BEGIN
    IF bad_value[4] IS NOT NULL THEN
        RAISE program_limit_exceeded USING
            MESSAGE = format('Column "%s" of dataset "%s" has %s bytes in the row with id %s, and the limit is %s.',
                             bad_value[2], dataset, octet_length(bad_value[3]), left(bad_value[1], 80),
                             CASE bad_value[4] WHEN '@max_id_bytes@' THEN '@max_id_bytes:,@ for an id or a partition key' ELSE '1 MB' END),
            HINT = 'Shorten the value, or leave the row or the column out of the source.';
    END IF;
    RAISE check_violation USING
        MESSAGE = format('Column "%s" of dataset "%s" cannot hold %s, as the row with id %s does.',
                         bad_value[2], dataset, left(bad_value[3], 40), bad_value[1]),
        HINT = format('Give %s, or null for a missing one.', coalesce(bad_value[5], 'a finite value within @max_magnitude@ of zero'));
END $$;

-- Raises for the first value in `source` that cannot be measured or is too long.
CREATE OR REPLACE FUNCTION knn._check_values(description jsonb, source text) RETURNS void LANGUAGE plpgsql STABLE AS $$
DECLARE
    bad_value text[];
BEGIN
    EXECUTE knn._bad_value_query(description, source) INTO bad_value;
    PERFORM knn._raise_bad_value(description ->> 'name', bad_value);
END $$;
