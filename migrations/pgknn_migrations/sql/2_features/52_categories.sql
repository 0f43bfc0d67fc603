-- A query's text categories, in the spelling that stored rows have.
-- The rules equal tables/categories/features.py.

CREATE OR REPLACE FUNCTION knn._look(value text) RETURNS text LANGUAGE sql STABLE PARALLEL SAFE
RETURN regexp_replace(lower(knn._stem(value)), '^0+(?=[0-9]+$)', '');

-- The stored category that `given` stands for, where the first rows do not have it as it is.
CREATE OR REPLACE FUNCTION knn._respelled(space knn._space, col jsonb, given text) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    plain text := knn._plain_text(given);
    look text := knn._look(given);
    -- A new category must not cost a scan, so of a large table a sample is searched first.
    sampled float8 := CASE WHEN given = plain AND space.rows > 5000 THEN 500000.0 / space.rows ELSE 100 END;
    percent float8;
    alike text[];
    has_null boolean;
    meant text;
BEGIN
    IF sampled < 100 AND given ~ '[0-9]' THEN  -- codes are many, and their case counts
        RETURN given;
    ELSIF given <> plain THEN  -- it may be stored so, which the first such row shows
        EXECUTE format('SELECT value FROM (SELECT %s AS value FROM %s) seen WHERE value COLLATE "C" = $1 LIMIT 1',
                       knn._stored_value(col), space.relation) INTO meant USING given;
        IF meant IS NOT NULL THEN
            RETURN given;
        END IF;
    END IF;
    FOR percent IN SELECT sampled UNION SELECT 100 ORDER BY 1 LOOP
        -- Only values that pass the quick test, or are not ASCII, are brought to their look.
        EXECUTE format($query$
            SELECT array_agg(value ORDER BY value) FILTER (WHERE knn._look(value COLLATE "default") = $1), bool_or(value IS NULL)
            FROM (SELECT DISTINCT value
                  FROM (SELECT %s COLLATE "C" AS value FROM %s TABLESAMPLE SYSTEM (%s) REPEATABLE (0)) seen
                  WHERE strpos(lower(value), $2) > 0 OR octet_length(value) > length(value) OR (value IS NULL AND $3)) near
            $query$, knn._stored_value(col), space.relation, percent)
        INTO alike, has_null USING look, split_part(look, ' ', 1), plain = ANY (knn._na_words());
        IF given = ANY (alike) OR (alike IS NULL AND has_null IS NOT TRUE) THEN
            RETURN given;
        END IF;
    END LOOP;

    meant := (SELECT each FROM unnest(alike) each WHERE knn._plain_text(each) = plain LIMIT 1);
    IF meant IS NULL AND cardinality(alike) = 1 AND (CASE
        WHEN lower(knn._stem(given)) <> lower(knn._stem(alike[1])) THEN given NOT LIKE '0%'  -- it lost its leading zeros
        ELSE col -> 'verbatim' IS DISTINCT FROM 'true' AND knn._differ_in_style(given, alike[1]) END) THEN
        meant := alike[1];
    END IF;
    IF meant IS NOT NULL OR has_null THEN
        RETURN meant;
    END IF;
    RAISE NOTICE 'Column "%" has a new category that resembles a stored one: % is not %. Spell them alike if they are one.',
        col ->> 'name', quote_literal(left(given, 60)), quote_literal(left(alike[1], 60));
    RETURN given;
END $$;

-- The client has respelled its own queries.
CREATE OR REPLACE FUNCTION knn._with_stored_categories(space knn._space, point knn._point, respell boolean) RETURNS knn._point
LANGUAGE plpgsql STABLE AS $$
DECLARE
    categories text[] := point.categories;
    columns jsonb[] := '{}';
    probes text[] := '{}';
    unmet int[];
    place int := 0;
    col jsonb;
BEGIN
    FOREACH col IN ARRAY space.features LOOP
        CONTINUE WHEN col ->> 'kind' <> 'category';
        place := place + 1;
        columns := columns || col;
        IF col ? 'na_is_missing' AND categories[place] = ANY (knn._na_words()) THEN
            categories[place] := NULL;
        ELSIF respell AND col ->> 'type' = 'text' AND categories[place] IS NOT NULL THEN
            probes := probes || format('CASE WHEN bool_or(%I::text COLLATE "C" = $1[%s]) IS NOT TRUE THEN %2$s END', col ->> 'stored', place);
        END IF;
    END LOOP;
    IF probes <> '{}' THEN  -- one look at the first rows clears the usual query
        EXECUTE format('SELECT array_remove(ARRAY[%s], NULL) FROM (SELECT * FROM %s LIMIT 100) first',
                       array_to_string(probes, ', '), space.relation) INTO unmet USING categories;
        FOREACH place IN ARRAY unmet LOOP
            categories[place] := knn._respelled(space, columns[place], categories[place]);
            IF columns[place] ? 'na_is_missing' AND categories[place] = ANY (knn._na_words()) THEN
                categories[place] := NULL;
            END IF;
        END LOOP;
    END IF;
    point.categories := categories;
    RETURN point;
END $$;
