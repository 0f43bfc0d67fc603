-- Columns that identify a row or refer to one, and so hold no amounts.

-- The columns that a view's own are plain copies of, through any subqueries, joins and other views. Only the view's
-- parse tree has them: in the entries of its outermost select list, which lie two braces deep.
CREATE OR REPLACE FUNCTION knn._source_columns(view oid) RETURNS TABLE (place int2, relation oid, attribute int2)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY WITH tokens AS (
        SELECT token, sum(CASE token[4] WHEN '{' THEN 1 WHEN '}' THEN -1 END) OVER (ORDER BY turn) AS depth
        FROM pg_rewrite rule, regexp_matches(
            rule.ev_action::text, E'\\\\.|:resno (\\d+) :resname (?:\\\\.|\\S)+ :ressortgroupref \\d+ :resorigtbl (\\d+) :resorigcol (\\d+)|([{}])', 'g'
        ) WITH ORDINALITY found (token, turn)
        WHERE rule.ev_class = view AND rule.ev_type = '1'
    ), own (place, relation, attribute) AS (
        SELECT token[1]::int2, token[2]::oid, token[3]::int2 FROM tokens WHERE depth = 2 AND token[2] <> '0'
    ), deeper AS MATERIALIZED (
        SELECT * FROM (SELECT DISTINCT own.relation AS inner_view FROM own) seen, knn._source_columns(inner_view)
    )
    TABLE own UNION ALL
    SELECT own.place, deeper.relation, deeper.attribute FROM own JOIN deeper ON (inner_view, deeper.place) = (own.relation, own.attribute);
END $$;

-- What a table, or the tables behind a view, declare of its columns, as lists of names: parts of a `composite` primary key, `foreign`
-- keys, and those that are `unique` alone or serial. `primary` is the key of the one table that all columns come from.
CREATE OR REPLACE FUNCTION knn._declared_keys(view regclass) RETURNS jsonb LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH origins AS (
        SELECT * FROM knn._source_columns(view) UNION ALL SELECT attnum, attrelid, attnum FROM pg_attribute WHERE attrelid = view AND attnum > 0
    ), declared (place, role) AS (
        SELECT place, unnest(ARRAY[CASE WHEN contype = 'f' THEN 'foreign' WHEN cardinality(conkey) = 1 THEN 'unique'
                                        WHEN contype = 'p' THEN 'composite' END,
                                   CASE WHEN contype = 'p' AND cardinality(conkey) = 1 AND NOT EXISTS (
                                       SELECT FROM origins other JOIN pg_class c ON c.oid = other.relation
                                       WHERE c.oid <> conrelid AND c.relkind NOT IN ('v', 'm')) THEN 'primary' END])
        FROM origins JOIN pg_constraint ON conrelid = relation AND attribute = ANY (conkey) AND contype IN ('p', 'u', 'f')
        UNION
        SELECT place, 'unique' FROM origins
        JOIN pg_depend d ON (classid, refclassid, refobjid, refobjsubid) = ('pg_class'::regclass, 'pg_class'::regclass, relation, attribute)
        JOIN pg_sequence ON seqrelid = d.objid
    )
    SELECT coalesce(jsonb_object_agg(role, names), '{}') FROM (
        SELECT role, jsonb_agg(attname ORDER BY place) AS names
        FROM declared JOIN pg_attribute ON (attrelid, attnum) = (view, place) WHERE role IS NOT NULL GROUP BY role) roles
$$;

-- The integer columns that count the rows from 0 or 1, in storage order.
CREATE OR REPLACE FUNCTION knn._row_counters(columns jsonb, source text) RETURNS text[]
LANGUAGE plpgsql STABLE SET max_parallel_workers_per_gather = 0 SET synchronize_seqscans = off AS $$
DECLARE
    integers jsonb := jsonb_path_query_array(columns, '$[*] ? (@.type == "integer")');
    first bigint[];
    counts boolean;
    counters text[] := '{}';
BEGIN
    EXECUTE format('SELECT ARRAY(SELECT ARRAY[%s]::bigint[] FROM %s r LIMIT 2)', (
        SELECT coalesce(string_agg(knn._field(col), ', '), 'NULL') FROM jsonb_array_elements(integers) col), source) INTO first;
    FOR place IN 1 .. jsonb_array_length(integers) LOOP
        CONTINUE WHEN (first[1][place], first[2][place]) IN ((0, 1), (1, 2)) IS NOT TRUE;
        EXECUTE format('SELECT NOT EXISTS (SELECT FROM (SELECT %s AS given, row_number() OVER () - 1 + $1 AS due FROM %s r) numbered
                                           WHERE given IS DISTINCT FROM due)', knn._field(integers -> (place - 1)), source)
        INTO counts USING first[1][place];
        counters := counters || ARRAY(SELECT integers -> (place - 1) ->> 'name' WHERE counts);
    END LOOP;
    RETURN counters;
END $$;

-- Finds the `keys`, which tell rows apart and are no features by default, and the `codes`, which are numbers that stand
-- for something and so are categories. A target that holds codes sets `task`. They follow from the source's constraints,
-- or from a column's name and values, and are decided once: no later write or refresh changes them.
CREATE OR REPLACE FUNCTION knn._infer_keys(staged knn._staged, options jsonb,
                                           OUT keys text[], OUT codes text[], OUT task text, OUT notes text[])
LANGUAGE plpgsql STABLE AS $$
DECLARE
    source text := staged.table_name;
    columns jsonb := jsonb_path_query_array(staged.columns, '$[*] ? (@.name != $id)', jsonb_build_object('id', staged.id));
    counters text[] := knn._row_counters(columns, source);
    candidates jsonb := to_jsonb(knn._column_names(columns)) - (knn._names(options -> 'target') || knn._names(options -> 'exclude') || '{}');
    declared text[] := ARRAY(SELECT name FROM knn._named_kinds(options));
    col record;
    seen record;
    is_key boolean;
    is_code boolean;
    by_name text[];
    is_varied boolean;
BEGIN
    keys := '{}';
    codes := '{}';
    FOR col IN
        SELECT each AS described, name, each ->> 'kind' = 'number' AS is_number, name = ANY (counters) AS counts,
            staged.declared_keys -> 'composite' ? name AS is_part, staged.declared_keys -> 'foreign' ? name AS is_foreign,
            staged.declared_keys -> 'unique' ? name AND each ->> 'type' IN ('integer', 'text') AS is_unique,
            each ->> 'kind' = 'number' AND name ~ '(^|[_ .-])[Ii][Dd]$|[a-z]I[Dd]$' AS is_named_id,
            each ->> 'type' = 'integer' AND regexp_replace(lower(name), E'[\\s_]|\\.+$', '', 'g') ~
                E'^(|unnamed:\\d+|\\.\\.\\.1|#|no|nr|num|order|index|idx|level0|obs|sr?\\.?no|serial(no|number)?|(row|line|record)(id|no|nr|num|number|names?)?)$'
                AS is_named_counter
        FROM jsonb_array_elements(columns) each, jsonb_extract_path_text(each, 'name') name
    LOOP
        CONTINUE WHEN col.name = ANY (knn._names(options -> 'categorical')) OR col.name = options ->> 'partition_by'
            OR col.name = ANY (declared)
            OR (col.counts OR col.is_part OR col.is_foreign OR col.is_unique OR col.is_named_id OR col.is_named_counter) IS NOT TRUE;
        is_key := col.is_part;
        is_code := col.is_foreign;
        IF col.is_unique OR col.is_named_id OR col.is_named_counter OR col.counts THEN
            EXECUTE format('SELECT count(*) AS rows, %s AS differ, %s AS is_complete, %s AS is_whole FROM %s r',
                           format(CASE WHEN col.counts THEN 'true' ELSE 'count(DISTINCT %1$s) = count(%1$s)' END, knn._field(col.described)),
                           format(CASE WHEN col.is_named_counter THEN 'min(%1$s) IN (0, 1) AND max(%1$s) = min(%1$s) + count(*) - 1'
                                       ELSE 'false' END, knn._field(col.described)),
                           format(CASE WHEN col.described ->> 'type' = 'float' THEN 'bool_and(%1$s = trunc(%1$s))' ELSE 'true' END,
                                  knn._field(col.described)), source) INTO seen;
            -- Row numbers stay row numbers once the rows are shuffled or sampled.
            is_key := is_key OR seen.differ AND (
                col.is_unique OR col.is_named_id AND seen.is_whole AND seen.rows >= 5
                OR col.is_named_counter AND (col.counts OR seen.is_complete AND seen.rows >= 10 OR col.name LIKE 'Unnamed: 0%'));
            is_code := is_code OR is_key IS NOT TRUE AND (col.is_unique OR col.is_named_id AND seen.is_whole);
            IF col.counts AND seen.rows >= 10 AND (is_key OR is_code OR options ? 'features') IS NOT TRUE
               AND (staged.source).query IS NULL AND candidates ? col.name AND jsonb_array_length(candidates - keys) > 1 THEN
                notes := notes || format(
                    'Column "%s" only numbers the rows, yet it is used as a feature. Unless their order matters, name it in exclude or id.',
                    col.name);
            END IF;
        END IF;
        IF col.name = options ->> 'target' THEN
            CONTINUE WHEN options ? 'task' OR (col.is_number AND (is_code OR col.is_part OR is_key AND col.is_named_id)) IS NOT TRUE;
            IF (col.is_foreign OR col.is_part) IS NOT TRUE THEN
                EXECUTE format('SELECT count(DISTINCT %1$s) >= 0.9 * count(%1$s) FROM %2$s r', knn._field(col.described), source)
                INTO is_varied;
                CONTINUE WHEN is_varied;  -- values that nearly never repeat are no classes
                notes := notes || format(
                    'The target "%s" is taken for classes because of its name. Say which it holds with task="classification" '
                    'or task="regression".', col.name);
            END IF;
            task := 'classification';
        ELSE
            keys := keys || ARRAY(SELECT col.name WHERE is_key);
            codes := codes || ARRAY(SELECT col.name WHERE is_code AND col.is_number);
            by_name := by_name || ARRAY(SELECT col.name WHERE is_code AND col.is_named_id AND (col.is_foreign OR col.is_unique OR col.is_part) IS NOT TRUE
                                                          AND coalesce(options -> 'features', candidates) ? col.name);
        END IF;
    END LOOP;
    IF by_name <> '{}' THEN
        notes := notes || (
            'These columns are taken for codes, not amounts, because of their names: ' || knn._quoted_list(by_name)
            || '. Rename one to measure it, or name it in categorical if it holds codes.');
    END IF;
END $$;
