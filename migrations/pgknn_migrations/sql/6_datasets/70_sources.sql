-- Datasets copied from a table or query. The source always runs with the caller's rights.

-- Copies a query's rows into a scratch table, under stored names. Returns the user's names, and knn._declared_keys.
CREATE OR REPLACE FUNCTION knn._copy_query(dataset text, query text, schemas text, time_settings jsonb, scratch text,
                                           OUT names text[], OUT keys jsonb)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET TimeZone = UTC SET DateStyle = ISO SET IntervalStyle = postgres AS $$
DECLARE
    -- Only a temporary view may read a temporary table.
    view text := replace(knn._staging_name(), 'knn_data.', CASE pg_my_temp_schema() WHEN 0 THEN 'knn_data.' ELSE 'pg_temp.' END);
    problem text;
    advice text;
BEGIN
    -- The SET clauses undo these on return.
    PERFORM set_config(name, time_settings ->> name, true) FROM jsonb_object_keys(knn._time_settings()) name;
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
        SELECT bool_or(inexact OR (varies AND (error / @float32_error_of_widest@ > widest
                                               OR (rows >= @float32_min_rows@ AND error / @float32_error_of_own@ > spread
                                                   AND error / @float32_negligible_error@ > widest))))
        FROM (
            SELECT count(*) AS rows, max(x) - min(x) AS spread, max(max(x) - min(x)) OVER () AS widest, max(error) AS error,
                   knn._varies(min(x), max(x)) AS varies, bool_or(abs(x) > @float32_exact_integers@ AND error > 0) AS inexact
            FROM (SELECT generate_subscripts(v, 1) AS axis, unnest(v) AS x FROM (SELECT %s AS v FROM %s r %s) given) components,
                abs(x - CASE WHEN abs(x) BETWEEN 1e-44 AND 3e38 THEN x::real ELSE 0 END) error
            GROUP BY axis) axes$query$;
    damaged boolean;
BEGIN
    -- Float32 skips whole numbers beyond 2^24. Short of that, a few rows clear most columns without a full pass,
    -- since their ranges are no wider than the true ones.
    EXECUTE format('SELECT EXISTS (SELECT FROM %2$s r WHERE @float32_exact_integers@ < ANY (%1$s) OR -@float32_exact_integers@ > ANY (%1$s)) OR (%3$s)',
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
        WHEN seen.most > @max_dims@ THEN format('has %s dimensions, and the limit is @max_dims:,@', seen.most)
        WHEN seen.gaps THEN 'has a null, NaN or infinite value inside an array' END;
    too_precise := obstacle IS NULL AND type IN ('_float8', '_numeric', '_int4', '_int8') AND knn._is_damaged(components, source);
    IF obstacle IS NULL AND NOT too_precise THEN
        expression := components || '::' || knn._sql_type('vector', seen.most);
    END IF;
END $$;

-- SQL for a source column as the dataset stores it. Most keep their type.
CREATE OR REPLACE FUNCTION knn._conversion(dataset text, col jsonb, source regclass, options jsonb, id text, integer_vectors text[],
                                            OUT expression text, OUT note text, OUT too_precise boolean)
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
    IF name = id THEN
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
        -- and the name does not say otherwise. A refresh lists those that were in `integer_vectors`.
        IF type.name LIKE E'\\_int_' AND asked IS NULL THEN
            is_vector := name = ANY (integer_vectors);
            IF integer_vectors IS NULL AND name !~* @list_name_pattern@ THEN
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

-- A name without its case, spaces and underscores.
CREATE OR REPLACE FUNCTION knn._name_key(name text) RETURNS text LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN regexp_replace(lower(name COLLATE "C"), '[[:space:]_]+', '', 'g');

-- The name for a column of generated ids: id, or else row_id, row_id_2 and so on.
CREATE OR REPLACE FUNCTION knn._generated_id_name(names text[]) RETURNS text LANGUAGE sql STABLE PARALLEL SAFE
RETURN (SELECT name FROM generate_series(0, cardinality(names)) tries,
            concat(CASE WHEN tries > 0 THEN 'row_' END, 'id', CASE WHEN tries > 1 THEN '_' || tries END) name
        WHERE knn._name_key(name) <> ALL (ARRAY(SELECT knn._name_key(unnest(names)))) ORDER BY tries LIMIT 1);

-- The id when none is given: a unique column called id, else the source's primary key, else null to generate one.
CREATE OR REPLACE FUNCTION knn._choose_id(columns jsonb, source regclass, primary_key text, options jsonb, OUT id text, OUT note text)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    names text[] := knn._column_names(columns);
    col jsonb;
    is_unique boolean;
BEGIN
    -- A key stays a feature when it is the only one there could be, as a year is in a table of yearly figures.
    IF 'id' IN (SELECT knn._name_key(unnest(names))) OR primary_key = ANY (knn._names(options -> 'categorical'))
       OR names <@ (ARRAY[primary_key, options ->> 'target'] || knn._names(options -> 'exclude')) THEN
        primary_key := NULL;
    END IF;
    FOR col IN
        SELECT each FROM jsonb_array_elements(columns) WITH ORDINALITY given (each, place)
        WHERE (knn._name_key(each ->> 'name') = 'id' OR each ->> 'name' = primary_key AND each ->> 'type' IN ('integer', 'text'))
            AND each ->> 'kind' IN ('number', 'category')
            AND each ->> 'type' <> 'boolean' AND NOT jsonb_path_query_array(options, '$.features[*]') ? (each ->> 'name')
            AND options -> 'target' IS DISTINCT FROM each -> 'name'
        ORDER BY each ->> 'name' <> 'id', place
    LOOP
        EXECUTE format('SELECT count(DISTINCT %s) = count(*) FROM %s r',
                       format(CASE col ->> 'type' WHEN 'float' THEN 'CASE %1$s WHEN trunc(%1$s) THEN %1$s END' ELSE '%s' END,
                              knn._field(col)), source) INTO is_unique;
        IF is_unique THEN
            id := col ->> 'name';
            RETURN;
        END IF;
        note := format('Rows were given new ids, and "%s" is an ordinary column: its values do not tell the rows apart.', col ->> 'name');
    END LOOP;
END $$;

-- The session's settings that decide what a query's times mean.
CREATE OR REPLACE FUNCTION knn._time_settings() RETURNS jsonb LANGUAGE sql STABLE
RETURN (SELECT jsonb_object_agg(name, current_setting(name)) FROM unnest('{TimeZone,DateStyle,IntervalStyle}'::text[]) name);

-- Stages the rows of a query. In a refresh, `previous` is the description so far, whose id and vectors stay.
-- A parallel scan would shuffle generated ids.
CREATE OR REPLACE FUNCTION knn._stage_query(dataset text, source knn._source, options jsonb, previous jsonb, OUT staged knn._staged)
LANGUAGE plpgsql SET max_parallel_workers_per_gather = 0 SET synchronize_seqscans = off AS $$
DECLARE
    scratch text := knn._staging_name();
    copied record := knn._copy_query(dataset, source.query, source.search_path,
                                     knn._time_settings() || coalesce(nullif(source.session_settings, 'null'), '{}'), scratch);
    names text[] := copied.names;
    columns jsonb := knn._columns_of(scratch::regclass, names);
    integer_vectors text[];
    selected text[];
    too_precise text[];
BEGIN
    staged.table_name := knn._staging_name();
    staged.source := source;
    staged.declared_keys := copied.keys;
    IF previous IS NOT NULL THEN
        staged.id := previous ->> 'id';
        staged.generated_id := previous -> 'generated_id';
        integer_vectors := coalesce(knn._names(previous #> '{inferred,vectors}'), '{}');
    ELSIF options ? 'id' THEN
        staged.id := options ->> 'id';
        staged.generated_id := false;
    ELSE
        SELECT id, id IS NULL, array_remove(ARRAY[note], NULL) INTO staged.id, staged.generated_id, staged.notes
        FROM knn._choose_id(columns, scratch::regclass, copied.keys #>> '{primary,0}', options);
    END IF;
    IF staged.generated_id AND (staged.id IS NULL OR staged.id IN (SELECT lower(unnest(names)))) THEN
        staged.id := knn._generated_id_name(names);
    END IF;

    SELECT array_agg(format('%s AS %I', expression, col ->> 'stored')), staged.notes || array_remove(array_agg(note), NULL),
           array_agg(col ->> 'name') FILTER (WHERE converted.too_precise),
           array_agg(col ->> 'name') FILTER (WHERE col ->> 'base_type' LIKE E'\\_int_' AND expression <> knn._field(col))
    INTO selected, staged.notes, too_precise, staged.integer_vectors
    FROM jsonb_array_elements(columns) col, knn._conversion(dataset, col, scratch::regclass, options, staged.id, integer_vectors) converted;
    IF staged.generated_id THEN
        selected := format('row_number() OVER () - 1 AS %I', staged.id) || selected;
        names := staged.id || names;
    END IF;
    PERFORM knn._check_column_names(names);
    EXECUTE format('CREATE TABLE %1$s %2$s AS SELECT %3$s FROM %4$s r; DROP TABLE %4$s', staged.table_name,
                   knn._storage(array_to_string(selected, '') LIKE '%.vector(%'), array_to_string(selected, ', '), scratch);
    SELECT jsonb_agg(CASE WHEN col ->> 'name' = ANY (too_precise) THEN col || '{"too_precise": true}' ELSE col END) INTO staged.columns
    FROM jsonb_array_elements(knn._columns_of(staged.table_name::regclass, names)) col;
END $$;

-- The search path and the settings for times are stored, so that a refresh reads the query alike from any session.
CREATE OR REPLACE FUNCTION knn._create_from_query(name text, query text, options jsonb) RETURNS jsonb
LANGUAGE plpgsql SET jit = off AS $$
DECLARE
    source knn._source := ROW(
        coalesce(query, ''),
        (SELECT coalesce(string_agg(quote_ident(schema), ', '), '') FROM unnest(current_schemas(false)) schema),
        knn._time_settings());
BEGIN
    options := knn._checked_options(name, options);
    RETURN knn._adopt(name, knn._stage_query(name, source, options, previous => NULL), options);
END $$;
