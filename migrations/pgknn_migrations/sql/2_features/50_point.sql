-- A caller's query, checked and laid out as the feature space is.

-- A vector in JSON as the text that pgvector reads. A string may hold a bit string or a sparsevec, as to_jsonb gives them.
CREATE OR REPLACE FUNCTION knn._vector_text(value jsonb) RETURNS text
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN jsonb_typeof(value) <> 'string' THEN value #>> '{}'
            WHEN value #>> '{}' ~ '^[01]+$' THEN '[' || array_to_string(string_to_array(value #>> '{}', NULL), ',') || ']'
            WHEN value #>> '{}' ~ E'/\\d+$' THEN (value #>> '{}')::@vector@.sparsevec::@vector@.vector::text
            ELSE translate(value #>> '{}', '{}', '[]') END;

-- Any form of query as an object. An array is matched by position, and a string holds a literal.
CREATE OR REPLACE FUNCTION knn._query_object(space knn._space, query jsonb) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
DECLARE
    literal text;
BEGIN
    IF jsonb_typeof(query) = 'string' THEN
        literal := query #>> '{}';
        BEGIN
            query := CASE WHEN literal ~ E'^([01]+|\\{.*\\}/\\d+)$' AND cardinality(space.vectors) = 1 THEN knn._vector_text(query)::jsonb
                          WHEN literal ~ E'^\\s*\\{\\s*[^\\s"}]' THEN to_jsonb(literal::float8[]) ELSE literal::jsonb END;
        EXCEPTION WHEN data_exception THEN
            NULL;  -- still a string, and so refused below
        END;
    END IF;

    IF jsonb_typeof(query) = 'object' THEN
        RETURN (query);
    ELSIF jsonb_typeof(query) = 'array' AND cardinality(space.features) = 1 AND cardinality(space.vectors) = 1 THEN
        RETURN jsonb_build_object(space.features[1] ->> 'name', query);
    ELSIF jsonb_typeof(query) = 'array' AND jsonb_array_length(query) = cardinality(space.features)
          AND cardinality(space.numbers) = cardinality(space.features) THEN
        RETURN (SELECT jsonb_object_agg(col ->> 'name', value)
                FROM ROWS FROM (unnest(space.features), jsonb_array_elements(query)) AS given (col, value));
    END IF;
    RAISE invalid_parameter_value USING
        MESSAGE = format('Dataset %L cannot take the query %s', space.dataset, left(query::text, 80)),
        HINT = format('Give a JSON object with the keys %s. An array will do for one vector, or with a value for each '
                      'feature when all are numbers.',
                      left(jsonb_path_query_array(to_jsonb(space.features), '$[*].name')::text, 500));
END $$;

-- The value of a feature that the query does not spell exactly: of the one other key that differs only in case.
CREATE OR REPLACE FUNCTION knn._loosely_named(space knn._space, query jsonb, name text) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
DECLARE
    keys text[] := ARRAY(SELECT key FROM jsonb_object_keys(query) AS key WHERE lower(key) = lower(name));
BEGIN
    IF cardinality(keys) = 1
       AND (SELECT count(*) FROM unnest(space.features) AS col WHERE lower(col ->> 'name') = lower(name)) = 1 THEN
        RETURN (query -> keys[1]);
    END IF;
    RAISE invalid_parameter_value USING
        MESSAGE = format('The query lacks %L, a feature of dataset %L', name, space.dataset),
        HINT = 'Add it under exactly that name, with null if its value is unknown.';
END $$;

CREATE OR REPLACE FUNCTION knn._query_vector(dataset text, col jsonb, value anyelement) RETURNS @vector@.vector
LANGUAGE plpgsql STABLE AS $$
DECLARE
    parsed @vector@.vector;
    fault text;
BEGIN
    BEGIN
        IF pg_typeof(value) = 'jsonb'::regtype THEN
            parsed := knn._vector_text(value)::@vector@.vector;
        ELSE
            parsed := value::@vector@.vector;
        END IF;
    EXCEPTION WHEN data_exception OR program_limit_exceeded THEN
        fault := left(SQLERRM, 120);
    END;
    IF @vector@.vector_dims(parsed) = (col ->> 'dims')::int THEN
        RETURN parsed;
    END IF;
    RAISE invalid_parameter_value USING
        MESSAGE = format('Feature %L of dataset %L is a vector of %s numbers, but the query has %s',
                         col ->> 'name', dataset, col ->> 'dims',
                         coalesce(@vector@.vector_dims(parsed)::text, 'something else (' || fault || ')', 'null')),
        HINT = 'Give that many finite numbers, as an array or a vector.';
END $$;

CREATE OR REPLACE FUNCTION knn._query_number(dataset text, col jsonb, value jsonb) RETURNS float8
LANGUAGE plpgsql STABLE AS $$
DECLARE
    typed text;
BEGIN
    IF jsonb_typeof(value) = 'number' AND col ->> 'kind' = 'number' THEN
        IF abs(value::numeric) BETWEEN 1e-300 AND 1e100 THEN
            RETURN knn._as_stored(col, value::float8);
        END IF;
    END IF;
    typed := knn._typed(dataset, col, value);
    IF col ->> 'type' IN ('date', 'timestamp', 'timestamptz') THEN
        RETURN CASE col ->> 'type' WHEN 'date' THEN typed::date - date '1970-01-01'
                                   WHEN 'timestamp' THEN date_part('epoch', typed::timestamp)
                                   ELSE date_part('epoch', typed::timestamptz) END;
    ELSIF abs(typed::numeric) > 1e100 THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('Feature %L of dataset %L cannot be %s', col ->> 'name', dataset, left(typed, 120)),
            HINT = 'Give a value between -1e100 and 1e100.';
    END IF;
    RETURN typed;
END $$;

-- `components`, if given, holds the vector features end to end, and the object need not. Such a query comes from the
-- client, and is taken as it is there: not rounded or trimmed as its column would store it.
CREATE OR REPLACE FUNCTION knn._point_from(space knn._space, query jsonb, components real[]) RETURNS knn._point
LANGUAGE plpgsql STABLE AS $$
DECLARE
    numbers float8[] := '{}';
    vectors @vector@.vector[] := '{}';
    categories text[] := '{}';
    fills float8[] := space.fills;
    used int := 0;
    col jsonb;
    value jsonb;
BEGIN
    FOREACH col IN ARRAY space.features LOOP
        IF col ->> 'kind' = 'vector' AND components IS NOT NULL THEN
            vectors := array_append(vectors, knn._query_vector(
                space.dataset, col, components[used + 1 : used + (col ->> 'dims')::int]));
            used := used + (col ->> 'dims')::int;
            CONTINUE;
        END IF;
        IF components IS NOT NULL THEN
            col := col - 'base_type';
        END IF;
        value := coalesce(query -> (col ->> 'name'), knn._loosely_named(space, query, col ->> 'name'));
        IF col ->> 'kind' = 'vector' THEN
            vectors := array_append(vectors, knn._query_vector(space.dataset, col, value));
        ELSIF col ->> 'kind' = 'category' THEN
            categories := array_append(categories, CASE WHEN col ->> 'type' IN ('text', 'integer', 'boolean')
                                                        THEN knn._typed(space.dataset, col, value)
                                                        ELSE knn._query_number(space.dataset, col, value)::text END);
        ELSE
            numbers := numbers || coalesce(knn._query_number(space.dataset, col, value), fills[cardinality(numbers) + 1]);
        END IF;
    END LOOP;
    IF categories <> '{}' THEN
        RETURN knn._with_stored_categories(space, ROW(numbers, vectors, categories), respell => components IS NULL);
    END IF;
    RETURN ROW(numbers, vectors, categories);
END $$;

CREATE OR REPLACE FUNCTION knn._point_of(space knn._space, query anyelement) RETURNS knn._point
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF pg_typeof(query) IN ('@vector@.vector'::regtype, 'real[]', 'float8[]')
       AND cardinality(space.features) = 1 AND cardinality(space.vectors) = 1 THEN  -- spare it the trip through JSON
        RETURN ROW('{}'::float8[], ARRAY[knn._query_vector(space.dataset, space.features[1], query)], '{}'::text[]);
    END IF;
    RETURN knn._point_from(space, knn._query_object(space, knn._as_json(query)), NULL);
END $$;

-- SQL for a stored row's numbers, vectors and categories, as three arrays.
CREATE OR REPLACE FUNCTION knn._row_point(space knn._space, numbers text[]) RETURNS text
LANGUAGE sql STABLE PARALLEL SAFE
RETURN format('ARRAY[%s]::float8[], ARRAY[%s]::%s[], ARRAY[%s]::text[]', array_to_string(numbers, ', '),
              array_to_string(space.vectors, ', '), $type$@vector@.vector$type$, array_to_string(space.categories, ', '));

CREATE OR REPLACE FUNCTION knn._stored_point(space knn._space, id text) RETURNS knn._point
LANGUAGE plpgsql STABLE AS $$
DECLARE
    point knn._point;
BEGIN
    BEGIN
        EXECUTE format('SELECT %s FROM %s WHERE %I = %L', knn._row_point(space, space.numbers), space.relation,
                       space.id ->> 'stored', id)
        INTO point;
    EXCEPTION WHEN data_exception THEN
        NULL;  -- no row has an id of another type
    END;
    IF point.numbers IS NULL THEN
        RAISE no_data_found USING
            MESSAGE = format('Dataset %L has no row with id %L', space.dataset, id),
            HINT = format('Its ids are in column %I of %s.', space.id ->> 'stored', space.relation);
    END IF;
    RETURN point;
END $$;
