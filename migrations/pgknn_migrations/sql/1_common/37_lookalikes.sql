-- One category under several spellings, and words for a missing one.
-- The rules equal tables/categories/spellings.py.

-- Without what a reader cannot see: Unicode form, letter width, padding and the kind of space.
CREATE OR REPLACE FUNCTION knn._plain_text(value text) RETURNS text LANGUAGE sql STABLE PARALLEL SAFE
RETURN regexp_replace(btrim(CASE
    WHEN octet_length(value) = length(value) OR getdatabaseencoding() <> 'UTF8' THEN value
    WHEN value ~ E'[\\u00b2\\u00b3\\u00b9\\u2070-\\u209f]' THEN normalize(value, NFC)  -- NFKC would lower an exponent
    ELSE normalize(regexp_replace(value, E'[\\u00ad\\u200b\\u2060\\ufeff]', '', 'g'), NFKC) END, E' \t\r\n'), '  +', ' ', 'g');

CREATE OR REPLACE FUNCTION knn._stem(value text) RETURNS text LANGUAGE sql STABLE PARALLEL SAFE
RETURN regexp_replace(knn._plain_text(value), '[.]$', '');

CREATE OR REPLACE FUNCTION knn._is_word(stem text) RETURNS boolean LANGUAGE sql STABLE PARALLEL SAFE
RETURN stem IN (lower(stem), upper(stem), initcap(stem), upper(left(stem, 1)) || lower(substr(stem, 2))) AND stem !~ '[0-9]'
   AND (lower(stem) = 'no' OR (SELECT count(DISTINCT letter) >= 3 FROM regexp_matches(lower(stem), '[[:alpha:]]', 'g') letter));

-- Whether two texts that are alike but for case or a final dot are the same word, unlike a and A, or Aaa and AAA.
CREATE OR REPLACE FUNCTION knn._differ_in_style(one text, other text) RETURNS boolean LANGUAGE sql STABLE PARALLEL SAFE
RETURN CASE WHEN knn._stem(one) = knn._stem(other) THEN length(knn._stem(one)) >= 3
            ELSE knn._is_word(knn._stem(one)) AND knn._is_word(knn._stem(other)) END;

-- Gives the text features and target of a copied table the traits that tables/categories/text_columns.py gives a file's. A
-- refresh passes the features that have `na_is_missing` as `na_features`. Spellings that look alike only get a note, since
-- the place to mend them is the source.
CREATE OR REPLACE FUNCTION knn._add_text_traits(INOUT description jsonb, source text, na_features text[], OUT notes text[])
LANGUAGE plpgsql STABLE AS $$
DECLARE
    col jsonb;
    place int;
    verbatim boolean;
    seen record;
    na_forms int;  -- how many ways the column writes a missing value
    traits jsonb;
BEGIN
    notes := '{}';
    FOR col, place IN
        SELECT each, number - 1 FROM jsonb_array_elements(description -> 'columns') WITH ORDINALITY given (each, number)
        WHERE each ->> 'type' = 'text' AND NOT each ? 'parameters' AND (description -> 'features' ? (each ->> 'name') OR description -> 'target' = each -> 'name')
    LOOP
        verbatim := coalesce(description #> '{options,categorical}' ? (col ->> 'name'), false);
        EXECUTE format($query$
            WITH distinct_values AS (SELECT value COLLATE "default" FROM (SELECT DISTINCT %s::text COLLATE "C" AS value FROM %s r) given)
            SELECT coalesce(array_agg(value) FILTER (WHERE value = ANY (knn._na_words())), '{}') AS words,
                   count(*) - count(value) AS nulls,
                   bool_and(value ~ '^[A-Z]{2,5}$') FILTER (WHERE value <> ALL (knn._na_words()))
                       AND bool_or(value ~ '^([A-Z]{2}|EMEA|APAC)$' AND value NOT IN ('NA', 'NO', 'OK')) AS are_region_codes,
                   (SELECT string_agg(format('%%L', value), ' and ' ORDER BY value) FROM distinct_values WHERE knn._stem(value) <> ''
                    GROUP BY CASE WHEN $1 THEN knn._plain_text(value) ELSE lower(knn._stem(value)) END
                    HAVING count(*) > 1 ORDER BY 1 LIMIT 1) AS alike
            FROM distinct_values$query$, knn._field(col), source) INTO seen USING verbatim;
        na_forms := cardinality(seen.words) + seen.nulls;
        traits := jsonb_build_object('verbatim', nullif(verbatim, false));
        IF description -> 'target' = col -> 'name' THEN
            traits := traits || jsonb_build_object('na_labels', nullif(seen.words, '{}'));
        ELSIF na_features IS NOT NULL THEN  -- a refresh changes no rule of comparison
            traits := traits || jsonb_build_object('na_is_missing', nullif(col ->> 'name' = ANY (na_features), false));
        ELSIF na_forms > 0 AND (seen.nulls > 0 AND seen.are_region_codes) IS NOT TRUE AND NOT (verbatim AND na_forms > 1) THEN
            traits := traits || '{"na_is_missing": true}';
            IF na_forms > 1 THEN
                notes := notes || format('Nulls and words such as NA or None are compared as one missing value in "%s". '
                                         'Name it in categorical to keep them apart.', col ->> 'name');
            END IF;
        END IF;
        description := jsonb_set(description, ARRAY['columns', place::text], col || jsonb_strip_nulls(traits));
        IF seen.alike IS NOT NULL THEN
            notes := notes || format('Column "%s" has values that differ only by case, spaces, Unicode form or a final dot, '
                'and were kept apart, such as %s. Spell them alike in the source if they are one%s.', col ->> 'name',
                left(seen.alike, 200), CASE WHEN NOT verbatim THEN '; if not, name the column in categorical' END);
        END IF;
    END LOOP;
END $$;
