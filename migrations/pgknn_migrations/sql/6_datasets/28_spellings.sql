-- Columns in which different texts may be equal. Labels and categories are compared character by character.

-- True of citext, char(n), uuid and nondeterministic collations, among others.
CREATE OR REPLACE FUNCTION knn._has_loose_equality(relation regclass, stored text) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT base <> ALL ('{text,varchar}'::regtype[]) OR NOT c.collisdeterministic
    FROM pg_attribute a LEFT JOIN pg_collation c ON c.oid = a.attcollation, knn._base_type(a.atttypid, a.atttypmod)
    WHERE a.attrelid = relation AND a.attname = stored
$$;

-- Gives the labels and categories that their column takes for equal the commonest of their spellings. Returns notes.
CREATE OR REPLACE FUNCTION knn._unify_spellings(description jsonb, source text) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    col jsonb;
    changed bigint;
    notes jsonb := '[]';
BEGIN
    FOR col IN
        SELECT each FROM jsonb_array_elements(description -> 'columns') each
        WHERE ((description -> 'features') || (description -> 'target')) ? (each ->> 'name') AND each ->> 'type' = 'text'
            AND NOT description ? 'partition_by'  -- the commonest could be another partition's
            AND each ->> 'base_type' <> 'enum' AND knn._has_loose_equality(source::regclass, each ->> 'stored')
    LOOP
        changed := knn._write_without_key(source::regclass, format($f$
            WITH usual AS (
                SELECT mode() WITHIN GROUP (ORDER BY %3$s) AS commonest, unnest(array_agg(DISTINCT %3$s)) AS spelling
                FROM %1$s r GROUP BY r.%2$I HAVING count(DISTINCT %3$s) > 1)
            UPDATE %1$s r SET %2$I = usual.commonest::%4$s FROM usual
            WHERE %3$s = usual.spelling AND usual.spelling <> usual.commonest$f$,
            source, col ->> 'stored', knn._field(col) || '::text COLLATE "C"', col ->> 'sql_type'));
        IF changed > 0 THEN
            notes := notes || to_jsonb(format(
                'Column "%s" has values that its type takes for equal, so %s of its rows got the commonest spelling.',
                col ->> 'name', changed));
        END IF;
    END LOOP;
    RETURN notes;
END $$;
