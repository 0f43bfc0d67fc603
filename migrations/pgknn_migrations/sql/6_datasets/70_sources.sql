-- Datasets copied from a table or query. The source always runs with the caller's rights.

-- Makes a view of a query for the caller to drop, and returns its name. A view tells the columns without running the query,
-- may call one xmin, and cannot write.
CREATE OR REPLACE FUNCTION knn._source_view(dataset text, query text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    -- Only a temporary view may read a temporary table.
    view text := replace(knn._staging_name(), 'knn_data.', CASE pg_my_temp_schema() WHEN 0 THEN 'knn_data.' ELSE 'pg_temp.' END);
    unread refcursor;
    problem text;
    advice text;
BEGIN
    query := format(E'SELECT * FROM (%s\n) source', regexp_replace(query, E'[;\\s]+$', ''));
    OPEN unread FOR EXECUTE query;  -- which refuses a second statement, where EXECUTE would run it
    CLOSE unread;
    EXECUTE format('CREATE VIEW %s AS %s', view, query);
    RETURN view;
EXCEPTION WHEN insufficient_privilege THEN
    RAISE;
WHEN syntax_error_or_access_rule_violation OR invalid_schema_name THEN
    GET STACKED DIAGNOSTICS problem = MESSAGE_TEXT, advice = PG_EXCEPTION_HINT;
    RAISE invalid_parameter_value USING
        MESSAGE = format('The source of dataset "%s" cannot be read: %s.', dataset, problem),
        HINT = coalesce(nullif(advice, ''), 'Give a table, a view or one SELECT whose columns have distinct names.');
END $$;

-- Copies a query's rows into a scratch table, under stored names. Returns the user's names, and knn._declared_keys.
CREATE OR REPLACE FUNCTION knn._copy_query(dataset text, query text, schemas text, time_settings jsonb, scratch text,
                                           OUT names text[], OUT keys jsonb)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET TimeZone = UTC SET DateStyle = ISO SET IntervalStyle = postgres AS $$
DECLARE
    view text;
BEGIN
    -- The SET clauses undo these on return.
    PERFORM set_config(name, time_settings ->> name, true) FROM jsonb_object_keys(knn._time_settings()) name;
    PERFORM set_config('search_path', schemas, true);
    view := knn._source_view(dataset, query);
    names := knn._attribute_names(view::regclass);
    keys := knn._declared_keys(view::regclass);
    PERFORM knn._check_column_names(names);
    EXECUTE format('CREATE UNLOGGED TABLE %s (%s) AS TABLE %s', scratch,
                   (SELECT string_agg(quote_ident(knn._stored_name(name, names)), ', ') FROM unnest(names) name), view);
    EXECUTE 'DROP VIEW ' || view;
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
    FROM jsonb_array_elements(columns) col, knn._column_cast(dataset, col, scratch::regclass, options, staged.id, integer_vectors) converted;
    IF staged.generated_id THEN
        selected := format('row_number() OVER () - 1 AS %I', staged.id) || selected;
        names := staged.id || names;
    END IF;
    PERFORM knn._check_column_names(names);
    EXECUTE format('CREATE TABLE %1$s %2$s AS SELECT %3$s FROM %4$s r; DROP TABLE %4$s', staged.table_name,
                   knn._storage_options(array_to_string(selected, '') LIKE '%.vector(%'), array_to_string(selected, ', '), scratch);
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
    RETURN knn._create_from_staged(name, knn._stage_query(name, source, options, previous => NULL), options);
END $$;
