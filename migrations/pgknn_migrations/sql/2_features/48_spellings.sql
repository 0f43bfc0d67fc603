-- A query's text categories, in the spelling that stored rows have.
-- The rules equal tables/categories/features.py.

-- Equal for texts that differ only in case, spaces, Unicode form, a final dot or leading zeros.
CREATE OR REPLACE FUNCTION knn._spelling_key(value text) RETURNS text LANGUAGE sql STABLE PARALLEL SAFE
RETURN regexp_replace(lower(knn._stem(value)), '^0+(?=[0-9]+$)', '');

-- The stored category that `given` stands for, where the first rows do not have it as it is.
CREATE OR REPLACE FUNCTION knn._stored_spelling(space knn._space, col jsonb, given text) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    normalized text := knn._plain_text(given);
    key text := knn._spelling_key(given);
    -- A new category must not cost a scan, so of a large table a sample is searched first.
    sample_percent float8 := CASE WHEN given = normalized AND space.rows > 5000 THEN 500000.0 / space.rows ELSE 100 END;
    percent float8;
    alike text[];
    has_null boolean;
    stored text;
BEGIN
    IF sample_percent < 100 AND given ~ '[0-9]' THEN  -- codes are many, and their case counts
        RETURN given;
    ELSIF given <> normalized THEN  -- it may be stored just as given
        EXECUTE format('SELECT value FROM (SELECT %s AS value FROM %s) seen WHERE value COLLATE "C" = $1 LIMIT 1',
                       knn._value_sql(col), space.relation) INTO stored USING given;
        IF stored IS NOT NULL THEN
            RETURN given;
        END IF;
    END IF;
    FOR percent IN SELECT sample_percent UNION SELECT 100 ORDER BY 1 LOOP
        -- Only values that pass the quick test, or are not ASCII, have their key computed.
        EXECUTE format($query$
            SELECT array_agg(value ORDER BY value) FILTER (WHERE knn._spelling_key(value COLLATE "default") = $1),
                   bool_or(value IS NULL)
            FROM (SELECT DISTINCT value
                  FROM (SELECT %s COLLATE "C" AS value FROM %s TABLESAMPLE SYSTEM (%s) REPEATABLE (0)) seen
                  WHERE strpos(lower(value), $2) > 0 OR octet_length(value) > length(value) OR (value IS NULL AND $3)) near
            $query$, knn._value_sql(col), space.relation, percent)
        INTO alike, has_null USING key, split_part(key, ' ', 1), normalized = ANY (knn._na_words());
        IF given = ANY (alike) OR (alike IS NULL AND has_null IS NOT TRUE) THEN
            RETURN given;
        END IF;
    END LOOP;

    stored := (SELECT each FROM unnest(alike) each WHERE knn._plain_text(each) = normalized LIMIT 1);
    IF stored IS NULL AND cardinality(alike) = 1 AND (CASE
        WHEN lower(knn._stem(given)) <> lower(knn._stem(alike[1])) THEN given NOT LIKE '0%'  -- it lost its leading zeros
        ELSE col -> 'verbatim' IS DISTINCT FROM 'true' AND knn._differ_in_style(given, alike[1]) END) THEN
        stored := alike[1];
    END IF;
    IF stored IS NOT NULL OR has_null THEN
        RETURN stored;
    END IF;
    RAISE NOTICE 'Column "%" has a new category that resembles a stored one: % is not %. Spell them alike if they are one.',
        col ->> 'name', quote_literal(left(given, 60)), quote_literal(left(alike[1], 60));
    RETURN given;
END $$;

-- A query's categories, one for each of `columns`. One look at the table's first rows finds most of them stored as given.
CREATE OR REPLACE FUNCTION knn._with_stored_spellings(space knn._space, columns jsonb[], categories text[]) RETURNS text[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
    probed int[] := '{}';  -- the categories that are text
    tests text[] := '{}';
    matches boolean[];     -- by row and test
    i int;
    stored text;
BEGIN
    FOR i IN 1 .. cardinality(columns) LOOP
        CONTINUE WHEN columns[i] ->> 'type' <> 'text' OR categories[i] IS NULL;
        probed := probed || i;
        tests := tests || format('%I::text COLLATE "C" = $1[%s]', columns[i] ->> 'stored', i);
    END LOOP;
    IF probed = '{}' THEN
        RETURN categories;
    END IF;
    EXECUTE format('SELECT ARRAY(SELECT ARRAY[%s] FROM %s LIMIT 100)', array_to_string(tests, ', '), space.relation)
    INTO matches USING categories;
    FOR test IN 1 .. cardinality(probed) LOOP
        CONTINUE WHEN true = ANY (matches[:][test:test]);
        i := probed[test];
        stored := knn._stored_spelling(space, columns[i], categories[i]);
        categories[i] := knn._category(columns[i], stored);
    END LOOP;
    RETURN categories;
END $$;
