-- Datasets copied from a table or query. The source always runs with the caller's rights.

-- Copies a query's rows into a scratch table, under stored names. Returns the user's names, and knn._declared_keys.
CREATE OR REPLACE FUNCTION knn._copy_query(dataset text, query text, schemas text, scratch text, OUT names text[], OUT keys jsonb)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    -- Only a temporary view may read a temporary table.
    view text := replace(knn._staging_name(), 'knn_data.', CASE pg_my_temp_schema() WHEN 0 THEN 'knn_data.' ELSE 'pg_temp.' END);
    problem text;
    advice text;
BEGIN
    PERFORM set_config('search_path', schemas, true);
    BEGIN
        -- A view tells the columns without running the query, may call one xmin, and cannot write.
        EXECUTE format(E'CREATE VIEW %s AS SELECT * FROM (%s\n) source', view, regexp_replace(query, E'[;\\s]+$', ''));
    EXCEPTION WHEN insufficient_privilege THEN
        RAISE;
    WHEN syntax_error_or_access_rule_violation OR invalid_schema_name THEN
        GET STACKED DIAGNOSTICS problem = MESSAGE_TEXT, advice = PG_EXCEPTION_HINT;
        RAISE invalid_parameter_value USING
            MESSAGE = format('The source of dataset "%s" cannot be read: %s.', dataset, problem),
            HINT = coalesce(nullif(advice, ''), 'Give a table, a view or one SELECT whose columns have distinct names.');
    END;
    names := knn._layout_of(view::regclass);
    keys := knn._declared_keys(view::regclass);
    PERFORM knn._check_column_names(names);
    EXECUTE format('CREATE UNLOGGED TABLE %s (%s) AS TABLE %s', scratch,
                   (SELECT string_agg(quote_ident(knn._stored_name(name, names)), ', ') FROM unnest(names) name), view);
    EXECUTE 'DROP VIEW ' || view;
END $$;

-- Whether float32 would blur the rows of a column of arrays, rather than only trim their noise.
CREATE OR REPLACE FUNCTION knn._is_damaged(components text, source text) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
DECLARE
    tally text := $query$
        SELECT bool_or(inexact OR (varies AND (error * 1e4 > widest
                                               OR (rows >= 20 AND error * 1e3 > spread AND error * 1e12 > widest))))
        FROM (
            SELECT count(*) AS rows, max(x) - min(x) AS spread, max(max(x) - min(x)) OVER () AS widest, max(error) AS error,
                   knn._varies(min(x), max(x)) AS varies, bool_or(abs(x) > 16777216 AND error > 0) AS inexact
            FROM (SELECT generate_subscripts(v, 1) AS axis, unnest(v) AS x FROM (SELECT %s AS v FROM %s r %s) given) components,
                abs(x - CASE WHEN abs(x) BETWEEN 1e-44 AND 3e38 THEN x::real ELSE 0 END) error
            GROUP BY axis) axes$query$;
    damaged boolean;
BEGIN
    -- Float32 skips whole numbers beyond 2^24. Short of that, a few rows clear most columns without a full pass,
    -- since their ranges are no wider than the true ones.
    EXECUTE format('SELECT EXISTS (SELECT FROM %2$s r WHERE 16777216 < ANY (%1$s) OR -16777216 > ANY (%1$s)) OR (%3$s)',
                   components, source, format(tally, components, source, 'LIMIT 256')) INTO damaged;
    IF damaged IS NOT FALSE THEN
        EXECUTE format(tally, components, source, '') INTO damaged;
    END IF;
    RETURN damaged IS TRUE;
END $$;

-- SQL that makes a vector(n) of a column of arrays, bits or other pgvector values, or the reason why there is none.
CREATE OR REPLACE FUNCTION knn._as_vector(col jsonb, type name, source text, OUT expression text, OUT obstacle text,
                               OUT too_precise boolean)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    components text := format(CASE WHEN type IN ('bit', 'varbit') THEN 'string_to_array(%s::text, NULL)::real[]'
                                   WHEN type = 'sparsevec' THEN $f$%s::@vector@.vector::real[]$f$
                                   WHEN type IN ('vector', 'halfvec') THEN '%s::real[]'
                                   ELSE '%s::float8[]' END, knn._field(col));
    seen record;
BEGIN
    EXECUTE format('SELECT min(cardinality(v)) AS fewest, max(cardinality(v)) AS most, max(array_ndims(v)) > 1 AS nested,
                           bool_or(CASE array_ndims(v) WHEN 1 THEN array_position(v, NULL) > 0 OR 3.4e38::float8 < ANY (v) OR -3.4e38::float8 > ANY (v) END) AS gaps
                    FROM (SELECT %s AS v FROM %s r OFFSET 0) given', components, source) INTO seen;
    obstacle := CASE
        WHEN seen.most IS NULL THEN 'has no value to tell its dimensions by'
        WHEN seen.fewest < seen.most THEN format('has from %s to %s values a row', seen.fewest, seen.most)
        WHEN seen.nested OR seen.most = 0 THEN 'does not hold flat lists of numbers'
        WHEN seen.most > 16000 THEN format('has %s dimensions, and the limit is 16,000', seen.most)
        WHEN seen.gaps THEN 'has a null, NaN or infinite value inside an array' END;
    too_precise := obstacle IS NULL AND type IN ('_float8', '_numeric', '_int4', '_int8') AND knn._is_damaged(components, source);
    IF obstacle IS NULL AND NOT too_precise THEN
        expression := components || '::' || knn._sql_type('vector', seen.most);
    END IF;
END $$;

-- SQL for a source column as the dataset stores it. Most keep their type.
CREATE OR REPLACE FUNCTION knn._conversion(dataset text, col jsonb, source regclass, options jsonb, OUT expression text, OUT note text,
                                OUT too_precise boolean)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    name text := col ->> 'name';
    asked text[] := knn._names(options -> 'features');
    type record;
    vector record;
    is_vector boolean;
    is_whole boolean;
BEGIN
    SELECT t.typname AS name, t.typtype = 'e' AS is_enum, t.oid <> a.atttypid AS is_domain, base INTO type
    FROM pg_attribute a, knn._base_type(a.atttypid, a.atttypmod) JOIN pg_type t ON t.oid = base
    WHERE a.attrelid = source AND a.attname = col ->> 'stored';
    expression := knn._field(col);
    IF name = options ->> 'id' THEN
        IF col ->> 'type' = 'float' THEN
            EXECUTE format('SELECT bool_and(%1$s = trunc(%1$s) AND abs(%1$s) < 9e18) FROM %2$s r', expression, source) INTO is_whole;
        END IF;
        -- Any text can be looked up in a text column, while an enum would refuse what it does not know.
        expression := expression || CASE WHEN is_whole THEN '::bigint' WHEN type.is_enum THEN '::text' ELSE '' END;
    ELSIF type.is_enum THEN  -- a domain would hide the enum from filters and from knn._changes
        expression := expression || '::' || type.base;
    ELSIF col ->> 'type' = 'float' AND NOT type.is_domain THEN
        expression := format('nullif(%s, ''NaN'')::%s', expression, col ->> 'sql_type');  -- missing, as in a file
    ELSIF col ->> 'type' = 'vector' THEN
        expression := expression || '::' || knn._sql_type('vector', (col ->> 'dims')::int);
    ELSIF col ->> 'kind' = 'other' AND name <> ALL (knn._names(options -> 'exclude') || knn._names(options -> 'target') || '{}')
        AND coalesce(name = ANY (asked), true)
        AND type.name IN ('vector', 'halfvec', 'sparsevec', 'bit', 'varbit', '_float4', '_float8', '_numeric', '_int2', '_int4', '_int8')
    THEN
        -- Lists of integers are as often tags or keys. Unasked, they are vectors if every row has one, of one length,
        -- and the name does not say otherwise. At create options.vectors is true; for a refresh it lists those that were.
        IF type.name LIKE E'\\_int_' AND asked IS NULL THEN
            is_vector := options -> 'vectors' ? name;
            IF options -> 'vectors' = 'true' AND name !~* '(^|[_ ])(tag|id|key|code|label)s$' THEN
                EXECUTE format('SELECT min(coalesce(cardinality(%1$s), 0)) = max(cardinality(%1$s)) AND max(cardinality(%1$s)) > 1 FROM %2$s r',
                               expression, source) INTO is_vector;
            END IF;
            IF is_vector IS NOT TRUE THEN
                RETURN;
            END IF;
        END IF;
        vector := knn._as_vector(col, type.name, source::text);
        IF vector.obstacle IS NOT NULL AND asked IS NOT NULL THEN
            RAISE invalid_parameter_value USING
                MESSAGE = format('Column "%s" of dataset "%s" %s, so it cannot be a vector.', name, dataset, vector.obstacle),
                HINT = 'Mend it in the source, or cast it to vector(n) there.';
        END IF;
        expression := coalesce(vector.expression, expression);
        too_precise := vector.too_precise;
        note := 'Column "' || name || '" ' || vector.obstacle || ', so it is not a vector.';
    END IF;
END $$;

-- Options with the id decided: the one given, else a unique column called id, else the source's key, else a new one.
CREATE OR REPLACE FUNCTION knn._choose_id(columns jsonb, source regclass, key text, options jsonb) RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
DECLARE
    taken text[] := ARRAY(SELECT lower(name) FROM unnest(knn._column_names(columns)) name);
    col jsonb;
    is_key boolean;
BEGIN
    IF options ? 'id' THEN
        RETURN options;
    END IF;
    -- A key stays a feature when it is the only one there could be, as a year is in a table of yearly figures.
    IF 'id' = ANY (taken) OR key = ANY (knn._names(options -> 'categorical')) OR knn._column_names(columns)
       <@ (ARRAY[key, options ->> 'target'] || knn._names(options -> 'exclude')) THEN
        key := NULL;
    END IF;
    FOR col IN
        SELECT each FROM jsonb_array_elements(columns) each
        WHERE (lower(each ->> 'name') = 'id' OR each ->> 'name' = key AND each ->> 'type' IN ('integer', 'text'))
            AND NOT options ? 'generated_id' AND each ->> 'kind' IN ('number', 'category')
            AND each ->> 'type' <> 'boolean' AND NOT jsonb_path_query_array(options, '$.features[*]') ? (each ->> 'name')
            AND options -> 'target' IS DISTINCT FROM each -> 'name'
        ORDER BY each ->> 'name' <> 'id'
    LOOP
        EXECUTE format('SELECT count(DISTINCT %s) = count(*) FROM %s r',
                       format(CASE col ->> 'type' WHEN 'float' THEN 'CASE %1$s WHEN trunc(%1$s) THEN %1$s END' ELSE '%s' END,
                              knn._field(col)), source) INTO is_key;
        IF is_key THEN
            RETURN options || jsonb_build_object('id', col -> 'name');
        END IF;
        options := options || jsonb_build_object('notes', jsonb_build_array(format(
            'Rows were given new ids, and "%s" is an ordinary column: its values do not tell the rows apart.', col ->> 'name')));
    END LOOP;
    RETURN options || jsonb_build_object('generated_id', true, 'id', (
        SELECT name FROM generate_series(0, cardinality(taken)) tries,
            concat(CASE WHEN tries > 0 THEN 'row_' END, 'id', CASE WHEN tries > 1 THEN '_' || tries END) name
        WHERE name <> ALL (taken) ORDER BY tries LIMIT 1));
END $$;

-- Changes settings for the rest of the transaction, and returns what they were.
CREATE OR REPLACE FUNCTION knn._swap_session(session jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    names text[] := '{TimeZone,DateStyle,IntervalStyle}';
    was jsonb := (SELECT jsonb_object_agg(name, current_setting(name)) FROM unnest(names) name);
BEGIN
    PERFORM set_config(name, session ->> name, true) FROM unnest(names) name WHERE session ? name;
    RETURN was;
END $$;

-- Stages the rows of options.source. Returns what knn._adopt takes. A parallel scan would shuffle generated ids.
CREATE OR REPLACE FUNCTION knn._stage_query(dataset text, OUT staged jsonb, INOUT options jsonb)
LANGUAGE plpgsql SET max_parallel_workers_per_gather = 0 SET synchronize_seqscans = off AS $$
DECLARE
    scratch text := knn._staging_name();
    staging text := knn._staging_name();
    session jsonb := knn._swap_session(options -> 'session');
    copied record := knn._copy_query(dataset, options ->> 'source', options ->> 'search_path', scratch);
    names text[] := copied.names;
    columns jsonb := knn._columns_of(scratch::regclass, names);
    selected text[];
    notes jsonb;
    precise text[];
    vectors text[];
BEGIN
    PERFORM knn._swap_session(session);
    options := knn._choose_id(columns, scratch::regclass, copied.keys #>> '{primary,0}', options);
    SELECT array_agg(format('%s AS %I', expression, col ->> 'stored')), coalesce(jsonb_agg(note) FILTER (WHERE note IS NOT NULL), '[]'),
           array_agg(col ->> 'name') FILTER (WHERE too_precise),
           array_agg(col ->> 'name') FILTER (WHERE col ->> 'base_type' LIKE E'\\_int_' AND expression <> knn._field(col))
    INTO selected, notes, precise, vectors
    FROM jsonb_array_elements(columns) col, knn._conversion(dataset, col, scratch::regclass, options);
    options := options || jsonb_build_object('notes', coalesce(options -> 'notes', '[]') || notes, 'vectors', vectors);
    IF options -> 'generated_id' = 'true' THEN
        selected := format('row_number() OVER () - 1 AS %I', options ->> 'id') || selected;
        names := (options ->> 'id') || names;
    END IF;
    PERFORM knn._check_column_names(names);
    EXECUTE format('CREATE TABLE %1$s %2$s AS SELECT %3$s FROM %4$s r; DROP TABLE %4$s', staging,
                   knn._storage(array_to_string(selected, '') LIKE '%.vector(%'), array_to_string(selected, ', '), scratch);
    staged := jsonb_build_object('table', staging, 'keys', copied.keys, 'columns', (
        SELECT jsonb_agg(CASE WHEN col ->> 'name' = ANY (precise) THEN col || '{"too_precise": true}' ELSE col END)
        FROM jsonb_array_elements(knn._columns_of(staging::regclass, names)) col));
END $$;

-- The search path and the settings for times are kept, so that a refresh from any session means the same by the query.
CREATE OR REPLACE FUNCTION knn._create_from_query(name text, query text, options jsonb) RETURNS jsonb
LANGUAGE plpgsql SET jit = off AS $$
DECLARE
    copied record := knn._stage_query(name, knn._checked_options(name, options) || jsonb_build_object(
        'source', coalesce(query, ''), 'session', knn._swap_session('{}'), 'vectors', true,
        'search_path', (SELECT coalesce(string_agg(quote_ident(schema), ', '), '') FROM unnest(current_schemas(false)) schema)));
BEGIN
    RETURN knn._adopt(name, copied.staged, copied.options);
END $$;
