-- A query or a stored row as a knn._point: its unscaled axes, with null for what is missing.

-- Any form of query as an object. An array is matched by position, and a string holds a literal.
CREATE OR REPLACE FUNCTION knn._query_object(space knn._space, query jsonb) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
DECLARE
    literal text;
BEGIN
    IF jsonb_typeof(query) = 'string' THEN
        literal := query #>> '{}';
        BEGIN
            query := CASE WHEN literal ~ E'^([01]+|\\{.*\\}/\\d+)$' AND cardinality(space.vectors) = 1
                          THEN knn._vector_text(query)::jsonb
                          WHEN literal ~ E'^\\s*\\{\\s*[^\\s"}]' THEN to_jsonb(literal::float8[]) ELSE literal::jsonb END;
        EXCEPTION WHEN data_exception THEN
            NULL;  -- still a string, and so refused below
        END;
        IF cardinality(space.features) = 1 AND space.features[1] ? 'embedding' AND jsonb_typeof(query) NOT IN ('object', 'array') THEN
            query := jsonb_build_object(space.features[1] ->> 'name', literal);
        END IF;
    END IF;

    IF jsonb_typeof(query) = 'object' OR space.partition_column IS NOT NULL THEN  -- knn._partition_key refuses all else
        RETURN (query);
    ELSIF jsonb_typeof(query) = 'array' AND cardinality(space.features) = 1 AND cardinality(space.vectors) = 1 THEN
        RETURN jsonb_build_object(space.features[1] ->> 'name', query);
    ELSIF jsonb_typeof(query) = 'array' AND jsonb_array_length(query) = cardinality(space.features)
          AND cardinality(space.vectors) + cardinality(space.categories) = 0 THEN
        RETURN (SELECT jsonb_object_agg(col ->> 'name', value)
                FROM ROWS FROM (unnest(space.features), jsonb_array_elements(query)) AS given (col, value));
    END IF;
    RAISE invalid_parameter_value USING
        MESSAGE = format('Dataset %L cannot take the query %s', space.dataset, left(query::text, 80)),
        HINT = format('Give a JSON object with the keys %s. An array will do for one vector, or with a value for each '
                      'feature when all are numbers.',
                      left(jsonb_path_query_array(to_jsonb(space.features), '$[*].name')::text, 500));
END $$;

-- The value of a feature that the query lacks under its exact name: that of the one key that differs only in case.
CREATE OR REPLACE FUNCTION knn._value_ignoring_case(space knn._space, query jsonb, name text) RETURNS jsonb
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
        HINT = 'Add it under exactly that name, with null if its value is unknown. Or name the features to compare in features.';
END $$;

-- The point of a query object. The Python client gives its vector features apart, in `client_vectors`, and its values
-- are taken as they are: not rounded, trimmed or respelled to match stored ones.
CREATE OR REPLACE FUNCTION knn._encode_query(space knn._space, query jsonb, client_vectors @vector@.vector[]) RETURNS knn._point
LANGUAGE plpgsql STABLE AS $$
DECLARE
    dataset text := space.dataset;
    numbers float8[] := '{}';
    vectors @vector@.vector[] := '{}';
    categories text[] := '{}';
    category_columns jsonb[] := '{}';
    col jsonb;
    value jsonb;
    key text := CASE WHEN space.partition_column IS NOT NULL THEN knn._partition_key(dataset, space.partition_column, query) END;
BEGIN
    FOREACH col IN ARRAY space.features LOOP
        IF client_vectors IS NOT NULL THEN
            IF knn._feature_block(col) = 'vectors' THEN
                vectors := array_append(vectors, knn._query_vector(dataset, col, client_vectors[cardinality(vectors) + 1]));
                CONTINUE;
            END IF;
            col := col - 'base_type';
        END IF;
        value := coalesce(query -> (col ->> 'name'), knn._value_ignoring_case(space, query, col ->> 'name'));
        CASE knn._feature_block(col)
        WHEN 'numbers' THEN
            IF col ? 'companions' THEN
                value := jsonb_build_array(value) || (
                    SELECT jsonb_agg(coalesce(query -> name, knn._value_ignoring_case(space, query, name)))
                    FROM unnest(knn._column_names(col -> 'companions')) name);
            END IF;
            FOR axis IN 0 .. knn._feature_width(col) - 1 LOOP
                numbers := array_append(numbers, knn._query_axis(dataset, col, value, axis));
            END LOOP;
        WHEN 'vectors' THEN
            vectors := array_append(vectors, knn._query_vector(dataset, col, value));
        WHEN 'categories' THEN
            categories := array_append(categories, knn._query_category(dataset, col, value));
            category_columns := array_append(category_columns, col);
        END CASE;
    END LOOP;
    -- A stored spelling could be another partition's.
    IF categories <> '{}' AND client_vectors IS NULL AND space.partition_column IS NULL THEN
        categories := knn._with_stored_spellings(space, category_columns, categories);
    END IF;
    RETURN ROW(numbers, vectors, categories, key);
END $$;

-- The point of a query in any form that the public functions take. It is null for a null query, and for a table's row whose vector is null.
CREATE OR REPLACE FUNCTION knn._query_point(space knn._space, query anyelement) RETURNS knn._point
LANGUAGE plpgsql STABLE AS $$
DECLARE
    is_lone_vector boolean := cardinality(space.features) = 1 AND cardinality(space.vectors) = 1;
    given jsonb;
    col jsonb;
    vector @vector@.vector;
    key text;
BEGIN
    IF num_nonnulls(query) = 0 THEN
        RETURN NULL;
    ELSIF pg_typeof(query) = 'jsonb'::regtype THEN
        given := query;
    ELSIF is_lone_vector AND space.partition_column IS NULL AND pg_typeof(query) IN ('@vector@.vector'::regtype, 'real[]', 'float8[]') THEN
        vector := knn._query_vector(space.dataset, space.features[1], query);  -- spare it the trip through JSON
    ELSE
        given := knn._as_json(query);
        FOREACH col IN ARRAY CASE WHEN space.vectors = '{}' THEN '{}' ELSE space.features END LOOP
            CONTINUE WHEN (given -> (col ->> 'name') = 'null' AND knn._feature_block(col) = 'vectors') IS NOT TRUE;
            IF (SELECT typtype IN ('c', 'p') FROM pg_catalog.pg_type WHERE oid = pg_typeof(query)) THEN
                RETURN NULL;
            END IF;
        END LOOP;
    END IF;
    IF is_lone_vector AND given -> (space.features[1] ->> 'name') IS NOT NULL THEN  -- and this the loop over the features
        key := CASE WHEN space.partition_column IS NOT NULL THEN knn._partition_key(space.dataset, space.partition_column, given) END;
        vector := knn._query_vector(space.dataset, space.features[1], given -> (space.features[1] ->> 'name'));
    END IF;
    IF vector IS NOT NULL THEN
        RETURN ROW('{}'::float8[], ARRAY[vector], '{}'::text[], key);
    END IF;
    RETURN knn._encode_query(space, knn._query_object(space, given), client_vectors => NULL);
END $$;

-- SQL for a stored row's numbers, vectors and categories, as three arrays.
CREATE OR REPLACE FUNCTION knn._point_sql(space knn._space, numbers text[]) RETURNS text
LANGUAGE sql STABLE PARALLEL SAFE
RETURN format('ARRAY[%s]::float8[], ARRAY[%s]::%s[], ARRAY[%s]::text[]', array_to_string(numbers, ', '),
              array_to_string(space.vectors, ', '), $type$@vector@.vector$type$, array_to_string(space.categories, ', '));

CREATE OR REPLACE FUNCTION knn._stored_point(space knn._space, id text) RETURNS knn._point
LANGUAGE plpgsql STABLE AS $$
DECLARE
    rows text := format('FROM %s WHERE %s', space.relation, knn._has_id_sql(space.relation, space.id, id));
    point knn._point;
    is_stored boolean;
BEGIN
    BEGIN
        EXECUTE format('SELECT %s, %s %s AND %s', knn._point_sql(space, space.unfilled),
                       knn._partition_key_sql(space.partition_column), rows, space.measurable)
        INTO point;
        IF point.numbers IS NULL THEN
            EXECUTE 'SELECT true ' || rows INTO is_stored;
        END IF;
    EXCEPTION WHEN data_exception THEN
        NULL;  -- no row has an id of another type
    END;
    IF is_stored THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('The row with id %L of dataset %L cannot be measured, so it has no neighbours', id, space.dataset),
            HINT = 'Give it a vector, and values that are finite and that their features allow. A text must be embedded first.';
    ELSIF point.numbers IS NULL THEN
        RAISE no_data_found USING
            MESSAGE = format('Dataset %L has no row with id %L', space.dataset, id),
            HINT = CASE WHEN space.id ? 'parts' THEN format('Its ids are the key %s of %s.', space.id ->> 'name', space.relation)
                        ELSE format('Its ids are in column %I of %s.', space.id ->> 'stored', space.relation) END;
    END IF;
    RETURN point;
END $$;
