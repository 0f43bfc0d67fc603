-- Copying a source's rows into a job's table of queries. This runs in the caller's session, so no worker runs a user's SQL.
-- The table has `position` from 1, the ids as id_1, id_2..., the columns of a query as value_1, value_2..., and `measurable`.

CREATE OR REPLACE FUNCTION knn._identifier_list(names text[]) RETURNS text LANGUAGE sql STABLE PARALLEL SAFE
RETURN (SELECT string_agg(quote_ident(name), ', ') FROM unnest(names) name);

-- The one of `columns` that has this name, or else the only one that differs just in case, spaces and underscores.
CREATE OR REPLACE FUNCTION knn._matching_column(columns jsonb, name text) RETURNS jsonb LANGUAGE sql STABLE PARALLEL SAFE
RETURN coalesce(knn._named_column(jsonb_build_object('columns', columns), name), (
    SELECT jsonb_agg(col) -> 0 FROM jsonb_array_elements(columns) col
    WHERE knn._name_key(col ->> 'name') = knn._name_key(name) HAVING count(*) = 1));

-- The columns of a view that hold the whole primary key of the one table behind it, if there are such.
CREATE OR REPLACE FUNCTION knn._view_key(view regclass) RETURNS text[] LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH origins AS (
        SELECT origin.* FROM knn._source_columns(view) origin JOIN pg_class c ON c.oid = relation WHERE relkind NOT IN ('v', 'm')
    )
    SELECT array_agg(name ORDER BY turn)
    FROM pg_constraint, unnest(conkey) WITH ORDINALITY part (number, turn), LATERAL (
        SELECT (knn._attribute_names(view))[min(place)]::text AS name FROM origins WHERE attribute = number) selected
    WHERE contype = 'p' AND conrelid = (SELECT min(relation) FROM origins HAVING count(DISTINCT relation) = 1)
    HAVING count(name) = count(*)
$$;

-- The columns that identify a source's row: those `given`, else the key of its table, the dataset's id, or one called id.
CREATE OR REPLACE FUNCTION knn._source_ids(description jsonb, view regclass, columns jsonb, given text[]) RETURNS text[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
    key text[] := knn._view_key(view);
    own jsonb := knn._column_in_role(description, 'id');
    own_ids text[] := ARRAY(SELECT knn._matching_column(columns, part) ->> 'name'
                            FROM unnest(knn._names(coalesce(own -> 'parts', own -> 'name'))) part);
    plain text := knn._matching_column(columns, 'id') ->> 'name';
    ids text[] := CASE WHEN given <> '{}' THEN given
                       WHEN key IS NOT NULL AND coalesce(plain = ANY (key), true) THEN key
                       WHEN array_position(own_ids, NULL) IS NULL THEN own_ids
                       WHEN plain IS NOT NULL THEN ARRAY[plain] END;
    taken text := (SELECT min(id) FROM unnest(ids) WITH ORDINALITY listed (id, place)
                   WHERE id ~ '^(prediction|probability|set|low|high|outlier_score|proba_.*)$' OR id = ANY (ids[:place - 1]));
BEGIN
    PERFORM knn._require_known(description ->> 'name', 'id column of the source:', ids, knn._column_names(columns));
    IF ids IS NULL THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('The source has no id, so the predictions of dataset "%s" could not be joined to its rows.', description ->> 'name'),
            HINT = 'Select its table''s primary key or a column called id, or name the columns in id. To number the rows, '
                   'select row_number() OVER () AS id.';
    ELSIF taken IS NOT NULL THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('The table of predictions would have two columns named "%s".', taken), HINT = 'Rename the id in the source.';
    END IF;
    EXECUTE format('SELECT FROM %s ORDER BY %s LIMIT 0', view, knn._identifier_list(ids));
    RETURN ids;
EXCEPTION WHEN undefined_function THEN
    RAISE invalid_parameter_value USING
        MESSAGE = format('The source''s id, %s, has a type whose values cannot be compared.', knn._quoted_list(ids)), HINT = 'Cast it to text.';
END $$;

-- SQL for a source's column `given` as a query's column `wanted`, and the type that this gives.
CREATE OR REPLACE FUNCTION knn._query_cast(wanted jsonb, given jsonb, OUT expression text, OUT type text) LANGUAGE plpgsql STABLE AS $$
BEGIN
    expression := knn._field(given);
    type := given ->> 'type';
    IF wanted ? 'embedding' AND knn._can_cast_to_vector(given) THEN  -- in place of a text
        wanted := jsonb_build_object('type', 'vector', 'dims', knn._feature_width(wanted));
    END IF;
    IF wanted ->> 'type' = 'vector' THEN
        -- Where a stored row may hold a list that is no vector, a query may too. Otherwise the cast refuses it.
        expression := CASE WHEN knn._can_cast_to_vector(given) THEN format(knn._vector_format(
                               given || (wanted - '{base_type,sql_type}'::text[])), expression)
                           ELSE expression || '::text' END || '::' || knn._sql_type('vector', (wanted ->> 'dims')::int);
        type := 'vector';
    ELSIF wanted ->> 'kind' <> 'category' AND wanted ->> 'type' IN ('integer', 'float') AND type <> 'boolean' THEN
        expression := format('nullif(%s::float8, ''NaN'')', expression);
        type := 'float';
    ELSE
        expression := expression || '::' || CASE given ->> 'base_type' WHEN 'numeric' THEN 'numeric' ELSE knn._value_type(given) END;
    END IF;
END $$;

-- The SELECT that fills the table of queries from a view of the source. `names` are the dataset's columns that a query has.
CREATE OR REPLACE FUNCTION knn._queries_select(description jsonb, view text, columns jsonb, ids text[], names text[]) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    selected text[] := ARRAY(SELECT format('r.%I AS id_%s', id, place) FROM unnest(ids) WITH ORDINALITY listed (id, place));
    tests text := 'true';
    wanted jsonb;
    given jsonb;
    converted record;
BEGIN
    FOR place IN 1 .. cardinality(names) LOOP
        wanted := knn._named_column(description, names[place]);
        given := coalesce(knn._matching_column(columns, names[place]), knn._matching_column(columns, wanted ->> 'stored'));
        IF given IS NULL THEN
            RAISE invalid_parameter_value USING
                MESSAGE = format('The source lacks "%s", %s of dataset "%s".', names[place], CASE names[place]
                                 WHEN description ->> 'partition_by' THEN 'the partition column' ELSE 'a feature' END, description ->> 'name'),
                HINT = format('Select it under that name. The source has %s.', knn._quoted_list(knn._column_names(columns)));
        END IF;
        converted := knn._query_cast(wanted, given);
        selected := selected || format('%s AS value_%s', converted.expression, place);
        tests := concat_ws(' AND ', tests, knn._measurable_test(jsonb_build_object('type', converted.type, 'stored', 'value_' || place), ''));
        IF wanted ? 'parameters' AND converted.type = replace(wanted ->> 'type', 'integer', 'float') THEN
            tests := concat_ws(' AND ', tests, '(' || knn._broken_rule_test(
                wanted - 'base_type', 'value_' || place || CASE wanted ->> 'base_type' WHEN 'float4' THEN '::real' ELSE '' END) || ') IS NOT TRUE');
        END IF;
    END LOOP;
    -- A partition's queries are numbered together, so that only one part has to read its rows.
    RETURN format('SELECT row_number() OVER (%s) AS position, *, %s AS measurable FROM (SELECT %s FROM %s r OFFSET 0) given',
                  'ORDER BY value_' || array_position(names, description ->> 'partition_by'), tests, array_to_string(selected, ', '), view);
END $$;

-- Makes the job's table of queries. The source is read by one statement, in a function of the caller's own, where it can
-- neither write nor change its role.
CREATE OR REPLACE FUNCTION knn._copy_queries(job bigint, query text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    queries text := knn._job_object(job, 'queries');
    reader text := knn._job_object(job, 'source()');
BEGIN
    EXECUTE format('CREATE TABLE %s %s AS %s WITH NO DATA', queries, knn._storage_options(has_vectors => true), query);
    EXECUTE format('CREATE FUNCTION %s RETURNS SETOF %s LANGUAGE plpgsql SECURITY DEFINER AS %L', reader, queries, format($body$
        BEGIN
            SET LOCAL transaction_read_only = on;
            RETURN QUERY EXECUTE %L;
            RAISE SQLSTATE 'KN000';  -- undoes that setting and any of the source's, and keeps the rows
        EXCEPTION WHEN SQLSTATE 'KN000' THEN
            RETURN;
        END $body$, query));
    EXECUTE format('INSERT INTO %1$s SELECT * FROM %2$s; DROP FUNCTION %2$s; ALTER TABLE %1$s ADD PRIMARY KEY (position)', queries, reader);
EXCEPTION WHEN read_only_sql_transaction OR cannot_coerce OR data_exception THEN
    RAISE invalid_parameter_value USING
        MESSAGE = format('The source cannot be read as queries: %s.', SQLERRM),
        HINT = 'Give a SELECT that writes nothing, with columns of the same types as the dataset''s.';
END $$;
