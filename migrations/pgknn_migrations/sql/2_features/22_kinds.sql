-- The kinds that the options `ordinal`, `cyclic`, `location` and `text` give columns.
--
-- A description has those that were asked for in `options`, and those that were found in `inferred`, in one form: {column: order},
-- {column: period}, and [latitude, longitude, ...]. Each such column gets its `kind` and `parameters` from them.
--
-- A feature may have several columns. `features` lists them all, since a query needs each. The first names the feature, owns its
-- axes and has the descriptions of the others as its `companions`. Those have no axes, and name it as `companion_of`.

-- Each column that these options name, with what they say of it. For a location that is its two columns, and for a text the model.
CREATE OR REPLACE FUNCTION knn._named_kinds(options jsonb) RETURNS TABLE (name text, kind text, given jsonb)
LANGUAGE sql IMMUTABLE PARALLEL SAFE AS $$
    SELECT key, kind, value FROM unnest('{ordinal,cyclic}'::text[]) kind, jsonb_each(options -> kind)
    UNION ALL
    SELECT name, 'text', options -> 'text_model' FROM jsonb_array_elements_text(options -> 'text') name
    UNION ALL
    SELECT name, 'location', jsonb_build_array(options -> 'location' -> first, options -> 'location' -> (first + 1))
    FROM jsonb_array_elements_text(options -> 'location') WITH ORDINALITY listed (name, place), CAST((place - 1) / 2 * 2 AS int) first
$$;

CREATE OR REPLACE FUNCTION knn._all_kinds(description jsonb) RETURNS TABLE (name text, kind text, given jsonb)
LANGUAGE sql IMMUTABLE PARALLEL SAFE AS $$
    SELECT * FROM knn._named_kinds(description -> 'options') UNION ALL SELECT * FROM knn._named_kinds(description -> 'inferred')
$$;

-- Whether a column's type suits a kind. For an ordinal it must also be that of the order's values.
CREATE OR REPLACE FUNCTION knn._suits_kind(col jsonb, kind text, given jsonb) RETURNS boolean LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN col ->> 'kind' = 'other' THEN kind = 'cyclic' AND col ->> 'base_type' = 'time'
            WHEN kind = 'ordinal' THEN jsonb_typeof(given -> 0) = CASE col ->> 'type'
                WHEN 'text' THEN 'string' WHEN 'boolean' THEN 'boolean' WHEN 'integer' THEN 'number' WHEN 'float' THEN 'number' ELSE '' END
            WHEN kind = 'text' THEN col ->> 'type' = 'text'
            WHEN kind = 'cyclic' THEN col ->> 'type' NOT IN ('boolean', 'vector') AND col ->> 'base_type' NOT IN ('uuid', 'bit')
            ELSE col ->> 'type' IN ('integer', 'float') END;

-- The description with those kinds on its columns, where their types allow. In an attached table nothing checks their rules.
CREATE OR REPLACE FUNCTION knn._with_kinds(description jsonb) RETURNS jsonb LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    names text[] := knn._column_names(description -> 'columns');
    named record;
    col jsonb;
BEGIN
    FOR named IN SELECT * FROM knn._all_kinds(description) ORDER BY kind = 'location' AND name = given ->> 0 LOOP  -- companions first
        col := knn._named_column(description, named.name);
        CONTINUE WHEN knn._suits_kind(col, named.kind, named.given) IS NOT TRUE OR named.kind = 'location' AND NOT (
            SELECT every(knn._suits_kind(knn._named_column(description, name), 'location', NULL) IS TRUE) FROM jsonb_array_elements_text(named.given) name);
        col := col || jsonb_build_object('kind', named.kind) || CASE WHEN description ? 'attached' THEN jsonb '{"unchecked": true}' ELSE '{}' END || CASE
            WHEN named.kind = 'ordinal' THEN jsonb_build_object('order', named.given, 'verbatim', true, 'parameters', jsonb_build_object('order', named.given))
            WHEN named.kind = 'cyclic' THEN jsonb_build_object('parameters', jsonb_build_object('period', named.given))
            WHEN named.kind = 'text' THEN knn._text_kind(description, col, named.given)
            WHEN named.name = named.given ->> 1 THEN jsonb_build_object('parameters', jsonb '{"limit": 180}', 'companion_of', named.given -> 0)
            ELSE jsonb_build_object('parameters', jsonb '{"limit": 90}',
                                    'companions', jsonb_build_array(knn._named_column(description, named.given ->> 1))) END;
        description := jsonb_set(description, ARRAY['columns', (array_position(names, named.name) - 1)::text], col);
    END LOOP;
    RETURN description;
END $$;

-- The features whose axes mean something else in the `revised` description.
CREATE OR REPLACE FUNCTION knn._changed_kinds(description jsonb, revised jsonb) RETURNS text[] LANGUAGE sql IMMUTABLE AS $$
    SELECT ARRAY(SELECT col ->> 'name' FROM knn._feature_columns(revised) col, knn._named_column(description, col ->> 'name') was
                 WHERE col -> 'parameters' IS DISTINCT FROM was -> 'parameters')
$$;
