-- The types that a source's columns are stored as, and which arrays become vectors.

-- Whether rounding a column of arrays to float32 would change more than their noise. It equals float32_damages in
-- tables/parsing/vectors.py, and features/limits.py explains the thresholds.
CREATE OR REPLACE FUNCTION knn._float32_damages(components text, source text) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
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

-- Whether a column holds arrays, bits or other pgvector values, and the options let it be a feature.
CREATE OR REPLACE FUNCTION knn._may_become_vector(col jsonb, options jsonb) RETURNS boolean LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN col ->> 'kind' = 'other' AND knn._can_cast_to_vector(col) AND (col ->> 'name' = ANY (knn._names(options -> 'features'))) IS NOT FALSE
    AND (col ->> 'name' = ANY (knn._names(options -> 'exclude') || knn._names(options -> 'target'))) IS NOT TRUE;

-- SQL that makes a vector(n) of a column of arrays, bits or other pgvector values, or the reason why there is none.
CREATE OR REPLACE FUNCTION knn._vector_cast(col jsonb, source text, OUT expression text, OUT obstacle text, OUT too_precise boolean)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    type text := col ->> 'base_type';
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
    too_precise := obstacle IS NULL AND type IN ('_float8', '_numeric', '_int4', '_int8') AND knn._float32_damages(components, source);
    IF obstacle IS NULL AND NOT too_precise THEN
        expression := components || '::' || knn._sql_type('vector', seen.most);
    END IF;
END $$;

-- SQL for a source column as the dataset stores it. Most keep their type. `rows` is SQL for those to judge by, if not all.
CREATE OR REPLACE FUNCTION knn._column_cast(dataset text, col jsonb, source regclass, options jsonb, id text, integer_vectors text[],
                                            rows text DEFAULT NULL, OUT expression text, OUT note text, OUT too_precise boolean)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    name text := col ->> 'name';
    asked text[] := knn._names(options -> 'features');
    type record;
    vector record;
    is_vector boolean;
    is_whole boolean;
BEGIN
    SELECT col ->> 'base_type' = 'enum' AS is_enum, base <> a.atttypid AS is_domain, base INTO type
    FROM pg_attribute a, knn._base_type(a.atttypid, a.atttypmod) WHERE a.attrelid = source AND a.attname = col ->> 'stored';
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
    ELSIF knn._may_become_vector(col, options) THEN
        -- Lists of integers are as often tags or keys. Unasked, they are vectors if every row has one, of one length,
        -- and the name does not say otherwise. A refresh lists those that were in `integer_vectors`.
        IF col ->> 'base_type' LIKE E'\\_int_' AND asked IS NULL THEN
            is_vector := name = ANY (integer_vectors);
            IF integer_vectors IS NULL AND name !~* @list_name_pattern@ THEN
                EXECUTE format('SELECT min(coalesce(cardinality(%1$s), 0)) = max(cardinality(%1$s)) AND max(cardinality(%1$s)) > 1 FROM %2$s r',
                               expression, source) INTO is_vector;
            END IF;
            IF is_vector IS NOT TRUE THEN
                RETURN;
            END IF;
        END IF;
        vector := knn._vector_cast(col, coalesce(rows, source::text));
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
