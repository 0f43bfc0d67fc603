-- Enums. Renaming a value changes rows without writing them, and no trigger tells of it. So whatever knows values by
-- name keeps the list of them as it was, and compares that with the list now.

CREATE OR REPLACE FUNCTION knn._enum_values(relation regclass, stored text) RETURNS TABLE (oid oid, enumsortorder real, enumlabel name)
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT e.oid, e.enumsortorder, e.enumlabel FROM pg_attribute, knn._base_type(atttypid, atttypmod) JOIN pg_enum e ON enumtypid = base
    WHERE attrelid = relation AND attname = stored::name;
END;

-- In the enum's own order. Null for a column of another type.
CREATE OR REPLACE FUNCTION knn._enum_labels(relation regclass, stored text) RETURNS text[] LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT array_agg(enumlabel::text ORDER BY enumsortorder) FROM knn._enum_values(relation, stored));
END $$;

-- {former name: present name}, or null if no value was renamed. Values can be added but never dropped or moved, so
-- the oldest ones are the former ones, in the same order.
CREATE OR REPLACE FUNCTION knn._renamed_labels(relation regclass, stored text, former text[]) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF former = ARRAY(SELECT label FROM unnest(knn._enum_labels(relation, stored)) label WHERE label = ANY (former)) THEN
        RETURN NULL;
    END IF;
    RETURN (SELECT jsonb_object_agg(former[place], enumlabel) FROM (
        SELECT enumlabel, row_number() OVER (ORDER BY enumsortorder) AS place
        FROM (SELECT * FROM knn._enum_values(relation, stored) ORDER BY oid LIMIT cardinality(former)) oldest) placed);
END $$;

-- The description with its target's `labels` as they are now, and with class weights that have followed any rename.
CREATE OR REPLACE FUNCTION knn._with_current_labels(description jsonb, relation regclass) RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
DECLARE
    stored text := knn._column_in_role(description, 'target') ->> 'stored';
    weights jsonb := description #> '{settings,class_weight}';
    renamed jsonb;
BEGIN
    IF jsonb_typeof(weights) = 'object' AND weights <> '{}' AND description ? 'labels' THEN
        renamed := knn._renamed_labels(relation, stored, knn._names(description -> 'labels'));
        description := jsonb_set(description, '{settings,class_weight}', (
            SELECT jsonb_object_agg(coalesce(renamed ->> key, key), value) FROM jsonb_each(weights)));
    END IF;
    RETURN description - 'labels' || jsonb_strip_nulls(jsonb_build_object('labels', knn._enum_labels(relation, stored)));
END $$;
